_base_ = '../source_only/kitti_city_r50fpn.py'

# ALDI++'s settings.
model = dict(self_training=dict(objective='soft', decay=0.9996, threshold=0.8), burn_in=10000)
train_dataloader = dict(sampler=dict(num_target=4))
