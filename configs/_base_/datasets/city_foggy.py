# Cityscapes to Foggy Cityscapes.
_base_ = 'dual_domain.py'

metainfo = dict(
    classes=('person', 'rider', 'car', 'truck', 'bus', 'train', 'motorcycle', 'bicycle')
)
fog_level = 0.02  # or 0.005, 0.01, 'all'

train_dataloader = dict(
    dataset=dict(
        source=dict(
            type='LabelledDataset',
            path='cityscapes',
            format='cityscapes',
            split='train',
            metainfo=metainfo,
            pipeline=_base_.train_pipeline,
        ),
        target=dict(
            type='ImageFolderDataset',
            path='cityscapes',
            format='foggy_cityscapes',
            split='train',
            fog_level=fog_level,
        ),
    ),
)
val_dataloader = test_dataloader = dict(
    dataset=dict(
        target=dict(
            type='LabelledDataset',
            path='cityscapes',
            format='foggy_cityscapes',
            split='val',
            fog_level=fog_level,
            metainfo=metainfo,
            pipeline=_base_.test_pipeline,
        ),
        source=dict(
            type='LabelledDataset',
            path='cityscapes',
            format='cityscapes',
            split='val',
            metainfo=metainfo,
            pipeline=_base_.test_pipeline,
        ),
    ),
)
