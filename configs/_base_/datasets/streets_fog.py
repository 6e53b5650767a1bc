# Daytime dashcam photographs to other rides under simulated fog.
_base_ = 'dual_domain.py'
_base_.train_pipeline[1].scale = _base_.test_pipeline[0].scale = (640, 360)

metainfo = dict(classes=('car', 'person', 'truck', 'bus'))

train_dataloader = dict(
    dataset=dict(
        source=dict(
            type='LabelledDataset',
            path='streets/annotations/day_train.json',
            images='streets/day_train',
            metainfo=metainfo,
            pipeline=_base_.train_pipeline,
        ),
        target=dict(type='ImageFolderDataset', path='streets/fog_train'),
    ),
)
val_dataloader = test_dataloader = dict(
    dataset=dict(
        target=dict(
            type='LabelledDataset',
            path='streets/annotations/fog_val.json',
            images='streets/fog_val',
            metainfo=metainfo,
            pipeline=_base_.test_pipeline,
        ),
        source=dict(
            type='LabelledDataset',
            path='streets/annotations/day_val.json',
            images='streets/day_val',
            metainfo=metainfo,
            pipeline=_base_.test_pipeline,
        ),
    ),
)
