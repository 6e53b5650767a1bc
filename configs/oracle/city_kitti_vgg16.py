_base_ = '../source_only/city_kitti_vgg16.py'

role = 'oracle'

# It is scored on the images that it trains on, so it overstates what labels would give.
scored_on_training_images = True
train_dataloader = dict(
    dataset=dict(source=dict(path='kitti', format='kitti', rename=dict(Car='car')))
)
