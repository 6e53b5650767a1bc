# KITTI's cars to Cityscapes. Vans are not cars.
_base_ = 'dual_domain.py'
_base_.train_pipeline[1].scale = _base_.test_pipeline[0].scale = (2000, 600)

metainfo = dict(classes=('car',))

train_dataloader = dict(
    dataset=dict(
        source=dict(
            type='LabelledDataset',
            path='kitti',
            format='kitti',
            split='train',
            rename=dict(Car='car'),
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
