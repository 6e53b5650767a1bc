_base_ = '../sim10k_city.py'

# Table 4: IoU, with learnable matrices.
model = dict(adaptation=dict(rpn=dict(learnable=True), rcnn=dict(learnable=True)))
