_base_ = ['../source_only/cells.py', '../_base_/methods/gpa.py']

model = dict(adaptation=_base_.pop('adaptation'), burn_in=2000, ramp=100, num_rois=256)
train_dataloader = dict(sampler=dict(num_target=1))
