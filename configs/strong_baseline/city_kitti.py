_base_ = ['../source_only/city_kitti_r50fpn.py', '../_base_/methods/mean_teacher.py']

# The teacher's augmentation and weight average, with no target image.
_base_.self_training.update(objective=None, decay=0.9996)
model = dict(self_training=_base_.pop('self_training'))
