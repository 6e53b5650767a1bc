# Sim10k's rendered cars to Cityscapes.
_base_ = 'dual_domain.py'

metainfo = dict(classes=('car',))

train_dataloader = dict(
    dataset=dict(
        source=dict(
            type='LabelledDataset',
            path='sim10k',
            format='sim10k',
            metainfo=metainfo,
            pipeline=_base_.train_pipeline,
        ),
        target=dict(
            type='ImageFolderDataset', path='cityscapes', format='cityscapes', split='train'
        ),
    ),
)
val_dataloader = test_dataloader = dict(
    dataset=dict(
        target=dict(
            type='LabelledDataset',
            path='cityscapes',
            format='cityscapes',
            split='val',
            metainfo=metainfo,
            pipeline=_base_.test_pipeline,
        ),
    ),
)
