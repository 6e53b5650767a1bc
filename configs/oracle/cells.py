_base_ = '../source_only/cells.py'

role = 'oracle'

# A method's burn-in and batch, with the target's true labels.
model = dict(burn_in=2000)
train_dataloader = dict(
    sampler=dict(num_labelled=1),
    dataset=dict(
        labelled=dict(
            type='LabelledDataset',
            path='cells/annotations/bccd_train.json',
            images='cells/bccd_train',
        )
    ),
)
