_base_ = '../kitti_city.py'

# Table 3: RPN alignment.
model = dict(adaptation=dict(rcnn=None))
