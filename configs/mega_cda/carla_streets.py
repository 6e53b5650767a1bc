_base_ = ['../source_only/carla_streets.py', '../_base_/methods/mega_cda.py']

model = dict(adaptation=_base_.pop('adaptation'), burn_in=2000, ramp=100)
train_dataloader = dict(sampler=dict(num_target=1))
