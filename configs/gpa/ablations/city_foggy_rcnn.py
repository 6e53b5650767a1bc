_base_ = '../city_foggy.py'

# Table 1: RCNN alignment.
model = dict(adaptation=dict(rpn=None))
