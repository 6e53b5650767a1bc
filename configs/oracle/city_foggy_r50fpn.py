_base_ = '../source_only/city_foggy_r50fpn.py'

role = 'oracle'

train_dataloader = dict(
    dataset=dict(source=dict(format='foggy_cityscapes', fog_level=_base_.fog_level))
)
