_base_ = ['../source_only/city_kitti_vgg16.py', '../_base_/methods/da_faster.py']

_base_.adaptation.image.layers = ['backbone.4']  # conv5
_base_.adaptation.instance.consistent_with = 'backbone.4'
model = dict(adaptation=_base_.pop('adaptation'))
train_dataloader = dict(sampler=dict(num_target=1))
