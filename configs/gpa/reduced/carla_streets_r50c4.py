_base_ = ['../../source_only/reduced/carla_streets_r50c4.py', '../../_base_/methods/public/gpa.py']

model = dict(adaptation=_base_.pop('adaptation'), burn_in=1000, ramp=500)
train_dataloader = dict(sampler=dict(num_target=3))
