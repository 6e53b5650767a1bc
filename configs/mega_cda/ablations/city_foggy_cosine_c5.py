_base_ = '../city_foggy.py'

# Table 4: GDA + CDA + MA at conv5.
model = dict(
    adaptation=dict(
        image=dict(layers=['backbone.4']), category=dict(layers=['backbone.4'], similarity='cosine')
    )
)
