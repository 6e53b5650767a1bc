_base_ = ['../source_only/streets_night.py', '../_base_/methods/best.py']

model = dict(self_training=_base_.pop('self_training'), burn_in=2000)
train_dataloader = dict(sampler=dict(num_target=1))
