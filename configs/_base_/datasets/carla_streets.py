# CARLA's rendered towns to daytime dashcam photographs.
_base_ = 'dual_domain.py'
_base_.train_pipeline[1].scale = _base_.test_pipeline[0].scale = (640, 360)

metainfo = dict(classes=('vehicle',))
rename = dict(car='vehicle', truck='vehicle', bus='vehicle')

train_dataloader = dict(
    dataset=dict(
        source=dict(
            type='LabelledDataset',
            path='carla/annotations/train.json',
            images='carla/train',
            metainfo=metainfo,
            pipeline=_base_.train_pipeline,
        ),
        target=dict(type='ImageFolderDataset', path='streets/day_train'),
    ),
)
val_dataloader = test_dataloader = dict(
    dataset=dict(
        target=dict(
            type='LabelledDataset',
            path='streets/annotations/day_val.json',
            images='streets/day_val',
            rename=rename,
            metainfo=metainfo,
            pipeline=_base_.test_pipeline,
        ),
        source=dict(
            type='LabelledDataset',
            path='carla/annotations/val.json',
            images='carla/val',
            metainfo=metainfo,
            pipeline=_base_.test_pipeline,
        ),
    ),
)
