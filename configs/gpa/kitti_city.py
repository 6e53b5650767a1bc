_base_ = ['../source_only/kitti_city_r50c4.py', '../_base_/methods/gpa.py']

# The paper's weights, for its larger batch.
_base_.adaptation.rpn.weight = _base_.adaptation.rcnn.weight = 1
_base_.adaptation.rpn.loss.gamma = _base_.adaptation.rcnn.loss.gamma = 2
model = dict(adaptation=_base_.pop('adaptation'), burn_in=2000, ramp=1000)
train_dataloader = dict(sampler=dict(num_target=3))
