_base_ = ['../source_only/sim10k_city_r50fpn.py', '../_base_/methods/best.py']

_base_.self_training.decay = 0.9996  # for a long run
labeller = dict(steps=20000)
model = dict(self_training=_base_.pop('self_training'), burn_in=10000)
train_dataloader = dict(sampler=dict(num_target=4))
