_base_ = 'city_foggy.py'

# As printed: Euclidean distances, and alignment from the first step.
model = dict(
    adaptation=dict(rpn=dict(loss=dict(distance_scale=1)), rcnn=dict(loss=dict(distance_scale=1))),
    burn_in=0,
    ramp=0,
)
