_base_ = ['../source_only/sim10k_city_vgg16.py', '../_base_/methods/public/mega_cda.py']

_base_.adaptation.image.layers = ['backbone.2', 'backbone.3', 'backbone.4']  # conv3 to conv5
_base_.adaptation.category.layers = _base_.adaptation.image.layers
model = dict(adaptation=_base_.pop('adaptation'), burn_in=2000, ramp=1000)
train_dataloader = dict(sampler=dict(num_target=1))
