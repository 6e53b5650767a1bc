# MeGA-CDA on the public benchmarks, with SGD. Every value that departs from the paper is stated;
# docs/methods.md says why. `layers` are a ResNet's maps of stride 8 and 16.
adaptation = dict(
    image=dict(
        type='GlobalAlignmentNeck', layers=['backbone.1', 'backbone.2'], weight=1.0, reversal=0.2
    ),
    category=dict(
        type='CategoryAlignmentNeck',
        layers=['backbone.1', 'backbone.2'],
        weight=1.0,
        reversal=0.1,
        memory=dict(nearest_write=True, temperature=0.1),
        memory_weight=0.005,
        outside_weight=4.0,
    ),
)
