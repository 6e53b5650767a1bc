_base_ = '../source_only/carla_streets.py'

role = 'oracle'

# A method's burn-in and batch, with the target's true labels.
model = dict(burn_in=2000)
train_dataloader = dict(
    sampler=dict(num_labelled=1),
    dataset=dict(
        labelled=dict(
            type='LabelledDataset',
            path='streets/annotations/day_train.json',
            images='streets/day_train',
            rename=_base_.rename,
        )
    ),
)
