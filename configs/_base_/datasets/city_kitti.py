# Cityscapes' cars to KITTI. Its 7,481 training images are the target, and are also what is scored.
_base_ = 'dual_domain.py'
_base_.train_pipeline[1].scale = _base_.test_pipeline[0].scale = (2000, 600)

metainfo = dict(classes=('car',))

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
        target=dict(type='ImageFolderDataset', path='kitti', format='kitti', split='train'),
    ),
)
val_dataloader = test_dataloader = dict(
    dataset=dict(
        target=dict(
            type='LabelledDataset',
            path='kitti',
            format='kitti',
            split='train',
            rename=dict(Car='car'),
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
