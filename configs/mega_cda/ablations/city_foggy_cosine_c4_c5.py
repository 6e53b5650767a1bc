_base_ = '../city_foggy.py'

# Table 4: GDA + CDA + MA at conv4 and conv5.
model = dict(adaptation=dict(category=dict(similarity='cosine')))
