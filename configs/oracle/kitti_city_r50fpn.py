_base_ = '../source_only/kitti_city_r50fpn.py'

role = 'oracle'

train_dataloader = dict(
    dataset=dict(source=dict(path='cityscapes', format='cityscapes', rename=None))
)
