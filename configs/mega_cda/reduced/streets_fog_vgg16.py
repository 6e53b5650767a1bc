_base_ = [
    '../../source_only/reduced/streets_fog_vgg16.py',
    '../../_base_/methods/public/mega_cda.py',
]

_base_.adaptation.image.layers = ['backbone.3', 'backbone.4']  # conv4 and conv5
_base_.adaptation.category.layers = _base_.adaptation.image.layers
model = dict(adaptation=_base_.pop('adaptation'), burn_in=1000, ramp=500)
train_dataloader = dict(sampler=dict(num_target=1))
