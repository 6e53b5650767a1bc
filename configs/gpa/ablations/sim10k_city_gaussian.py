_base_ = '../sim10k_city.py'

# Table 4: Euclidean distance.
model = dict(adaptation=dict(rpn=dict(kernel='gaussian'), rcnn=dict(kernel='gaussian')))
