_base_ = '../city_foggy.py'

# Table 1: RPN alignment.
model = dict(adaptation=dict(rcnn=None))
