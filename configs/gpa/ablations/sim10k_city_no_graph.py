_base_ = '../sim10k_city.py'

# Table 4: no graph.
model = dict(adaptation=dict(rpn=dict(kernel=None), rcnn=dict(kernel=None)))
