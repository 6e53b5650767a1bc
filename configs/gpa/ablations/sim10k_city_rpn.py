_base_ = '../sim10k_city.py'

# Table 2: RPN alignment.
model = dict(adaptation=dict(rcnn=None))
