_base_ = '../source_only/kitti_city_r50fpn.py'

# The teacher's augmentation and EMA, with no target image.
model = dict(self_training=dict(objective=None, decay=0.9996))
