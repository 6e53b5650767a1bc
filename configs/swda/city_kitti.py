_base_ = ['../source_only/city_kitti_vgg16.py', '../_base_/methods/swda.py']

_base_.adaptation.strong.layers = ['backbone.2']  # conv3
_base_.adaptation.weak.layers = ['backbone.4']  # conv5
model = dict(adaptation=_base_.pop('adaptation'))
train_dataloader = dict(sampler=dict(num_target=1))
