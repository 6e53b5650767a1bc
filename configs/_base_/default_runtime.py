custom_imports = dict(imports=['mmda'])
runner_type = 'AdaptationRunner'
default_scope = 'mmdet'

# 'auto' trains in bf16 where the hardware has it, else in fp32. Or name 'fp32', 'bf16' or 'fp16'.
precision = 'auto'
randomness = dict(seed=0)
load_from = None
resume = False

default_hooks = dict(
    logger=dict(type='LoggerHook', interval=50),
    checkpoint=dict(type='CheckpointHook', by_epoch=False, interval=1000),
    visualization=dict(type='DetVisualizationHook'),
    pictures=dict(type='AdaptationPicturesHook'),
)
log_level = 'INFO'
log_processor = dict(type='LogProcessor', window_size=50, by_epoch=False)
visualizer = dict(type='DetLocalVisualizer', vis_backends=[dict(type='LocalVisBackend')])

env_cfg = dict(
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0),
    dist_cfg=dict(backend='nccl'),  # Without a GPU, the runner takes gloo.
)
