_base_ = '../kitti_city.py'

# Table 3: RCNN alignment.
model = dict(adaptation=dict(rpn=None))
