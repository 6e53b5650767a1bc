# GPA (Xu et al., 2020), set for one or two images of each domain; see docs/methods.md.
adaptation = dict(
    rpn=dict(
        type='PrototypeAlignmentNeck',
        stage='rpn',
        loss=dict(gamma=0, distance_scale=128**-0.5),
        weight=0.3,
    ),
    rcnn=dict(
        type='PrototypeAlignmentNeck',
        stage='rcnn',
        loss=dict(gamma=0, distance_scale=64**-0.5),
        weight=0.3,
    ),
)
