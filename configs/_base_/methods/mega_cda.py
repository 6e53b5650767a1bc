# MeGA-CDA (VS et al., 2021) with the necks' defaults. docs/methods.md lists where they depart from
# the paper. `layers` are a ResNet's maps of stride 8 and 16.
adaptation = dict(
    image=dict(type='GlobalAlignmentNeck', layers=['backbone.1', 'backbone.2']),
    category=dict(type='CategoryAlignmentNeck', layers=['backbone.1', 'backbone.2']),
)
