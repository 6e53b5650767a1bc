_base_ = '../city_foggy.py'

# Table 4: GDA at conv5.
model = dict(adaptation=dict(image=dict(layers=['backbone.4']), category=None))
