# What every benchmark shares. Each adds its classes, its image size and where its data sets are.
train_pipeline = [
    dict(type='LoadAnnotations'),
    dict(type='LoadResizedImage', scale=(1200, 600)),
    dict(type='RandomFlip', prob=0.5),
    dict(type='PackDetInputs'),
]
test_pipeline = [
    dict(type='LoadResizedImage', scale=(1200, 600)),
    dict(type='LoadAnnotations'),
    dict(type='PackDetInputs'),
]

train_dataloader = dict(
    num_workers=2,
    persistent_workers=True,
    sampler=dict(type='DualDomainSampler', num_source=1, num_target=0),
    dataset=dict(type='DualDomainDataset'),
)
val_dataloader = test_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(type='DomainValDataset'),
)
val_evaluator = test_evaluator = dict(type='AP50Metric', variant='coco')
