_base_ = 'city_foggy.py'

# Adaptive Teacher (Li et al., 2022): hard labels, classification alone, and a discriminator.
model = dict(
    self_training=dict(objective='hard', threshold=0.8, regress=False, view=dict(mask_ratio=0)),
    adaptation=dict(
        image=dict(
            type='GlobalAlignmentNeck',
            layers=['backbone.2'],
            loss=dict(type='FocalDomainLoss'),
            weight=0.1,
            reversal=1,
        )
    ),
)
