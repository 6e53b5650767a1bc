_base_ = '../source_only/streets_night.py'

train_dataloader = dict(
    dataset=dict(
        source=dict(path='streets/annotations/night_train.json', images='streets/night_train')
    )
)
