# GPA on the public benchmarks: the paper's weights and gamma, for three or more images of each
# domain. The distance is the root mean square, as in the authors' code.
adaptation = dict(
    rpn=dict(
        type='PrototypeAlignmentNeck',
        stage='rpn',
        loss=dict(gamma=2, distance_scale=128**-0.5),
        weight=1,
    ),
    rcnn=dict(
        type='PrototypeAlignmentNeck',
        stage='rcnn',
        loss=dict(gamma=2, distance_scale=64**-0.5),
        weight=1,
    ),
)
