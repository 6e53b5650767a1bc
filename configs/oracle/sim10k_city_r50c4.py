_base_ = '../source_only/sim10k_city_r50c4.py'

role = 'oracle'

train_dataloader = dict(dataset=dict(source=dict(path='cityscapes', format='cityscapes')))
