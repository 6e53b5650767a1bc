# Blood smears of one lab (Raabin-WBC) to those of another (BCCD).
_base_ = 'dual_domain.py'
_base_.train_pipeline[1].scale = _base_.test_pipeline[0].scale = (384, 384)

metainfo = dict(classes=('WBC', 'RBC', 'Platelets'))

train_dataloader = dict(
    dataset=dict(
        source=dict(
            type='LabelledDataset',
            path='cells/annotations/raabin_train.json',
            images='cells/raabin_train',
            metainfo=metainfo,
            pipeline=_base_.train_pipeline,
        ),
        target=dict(type='ImageFolderDataset', path='cells/bccd_train'),
    ),
)
val_dataloader = test_dataloader = dict(
    dataset=dict(
        target=dict(
            type='LabelledDataset',
            path='cells/annotations/bccd_val.json',
            images='cells/bccd_val',
            metainfo=metainfo,
            pipeline=_base_.test_pipeline,
        ),
        source=dict(
            type='LabelledDataset',
            path='cells/annotations/raabin_val.json',
            images='cells/raabin_val',
            metainfo=metainfo,
            pipeline=_base_.test_pipeline,
        ),
    ),
)
