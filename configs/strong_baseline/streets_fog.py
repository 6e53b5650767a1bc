_base_ = ['../source_only/streets_fog.py', '../_base_/methods/mean_teacher.py']

# The teacher's augmentation and EMA, with no target image.
_base_.self_training.update(objective=None)
model = dict(self_training=_base_.pop('self_training'))
