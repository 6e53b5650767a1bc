# DA-Faster (Chen et al., 2018). `layers` is a ResNet's map of stride 16.
adaptation = dict(
    image=dict(
        type='GlobalAlignmentNeck',
        layers=['backbone.2'],
        widths=[512],
        loss=dict(type='FocalDomainLoss', gamma=0),
        weight=0.5,
        reversal=0.1,
    ),
    instance=dict(
        type='InstanceAlignmentNeck', weight=0.5, reversal=0.1, consistent_with='backbone.2'
    ),
)
