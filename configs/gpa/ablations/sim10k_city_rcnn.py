_base_ = '../sim10k_city.py'

# Table 2: RCNN alignment.
model = dict(adaptation=dict(rpn=None))
