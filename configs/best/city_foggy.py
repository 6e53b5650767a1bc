_base_ = ['../source_only/city_foggy_r50fpn.py', '../_base_/methods/best.py']

_base_.self_training.decay = 0.9996  # for a long run
model = dict(
    self_training=_base_.pop('self_training'),
    adaptation=_base_.pop('adaptation'),
    burn_in=10000,
    ramp=1000,
)
train_dataloader = dict(sampler=dict(num_target=4))
