# SWDA (Saito et al., 2019), without its context vectors. `layers` are a ResNet's maps of stride 8
# and 16. A weight of 0.5 on the sum of both domains is that paper's 1 on their mean.
adaptation = dict(
    strong=dict(
        type='GlobalAlignmentNeck', layers=['backbone.1'], widths=[256, 128], weight=0.5, reversal=1
    ),
    weak=dict(
        type='GlobalAlignmentNeck',
        layers=['backbone.2'],
        widths=[512, 128, 128],
        pooled=True,
        loss=dict(type='FocalDomainLoss', gamma=5),
        weight=0.5,
        reversal=1,
    ),
)
