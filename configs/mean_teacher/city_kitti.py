_base_ = ['../source_only/city_kitti_r50fpn.py', '../_base_/methods/mean_teacher.py']

_base_.self_training.update(decay=0.9996, threshold=0.8)  # ALDI++'s, for a long run
model = dict(self_training=_base_.pop('self_training'), burn_in=10000)
train_dataloader = dict(sampler=dict(num_target=4))
