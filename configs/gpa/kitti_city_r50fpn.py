_base_ = ['../source_only/kitti_city_r50fpn.py', '../_base_/methods/public/gpa.py']

model = dict(adaptation=_base_.pop('adaptation'), burn_in=10000, ramp=1000)
train_dataloader = dict(sampler=dict(num_target=4))
