_base_ = '../source_only/city_foggy_vgg16.py'

# MeGA-CDA as printed, from the first step.
image_neck = dict(type='GlobalAlignmentNeck', reversal=1)
category_neck = dict(
    type='CategoryAlignmentNeck',
    attended_only=False,  # eq. 2
    reversal=1,
    memory=dict(nearest_write=False, temperature=1),
    memory_weight=0.1,
    outside_weight=1,
)
# Its beta and gamma of 0.01 weigh sums over cells, and our losses are means. At 1200 x 600 pixels,
# conv4 has 150 x 75 cells and conv5 has 75 x 38.
model = dict(
    adaptation=dict(
        image_conv4=dict(image_neck, layers=['backbone.3'], weight=112.5),
        image_conv5=dict(image_neck, layers=['backbone.4'], weight=28.5),
        category_conv4=dict(category_neck, layers=['backbone.3'], weight=112.5),
        category_conv5=dict(category_neck, layers=['backbone.4'], weight=28.5),
    ),
    burn_in=0,
)
train_dataloader = dict(sampler=dict(num_target=1))
