# A labeller on frozen DINOv2 features labels the target once, and the detector trains on that.
labeller = dict(vit='auto')
self_training = dict(
    objective='hard',
    offline=True,
    decay=0.995,
    view=dict(mask_ratio=0),
    in_burn_in=False,
)
