_base_ = '../sim10k_city.py'

# Table 4: Euclidean distance, with learnable matrices.
model = dict(
    adaptation=dict(
        rpn=dict(kernel='gaussian', learnable=True), rcnn=dict(kernel='gaussian', learnable=True)
    )
)
