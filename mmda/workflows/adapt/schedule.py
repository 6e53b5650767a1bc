"""How long to train and how fast, from the machine and the size of the data."""

from mmda.config import load_config, shipped_root
from mmda.workflows.adapt.request import Request


def num_steps(request: Request, num_target: int, gpus: int) -> int:
    adapting = 1000
    if gpus:
        ten_passes = round(10 * num_target / (images_a_step(gpus) * gpus), -2)
        adapting = int(min(max(ten_passes, 2000), 10_000))
    return request.iters or adapting * (1 if request.checkpoint else 3)


def images_a_step(gpus: int) -> int:
    """Of each domain, on each process."""
    return 2 if gpus else 1


def schedule(steps: int, from_scratch: bool, is_detr: bool = False) -> tuple[dict, int]:
    """The streets schedule at this length, and its burn-in. A trained model needs none."""
    path = shipped_root() / 'configs' / '_base_' / 'schedules' / 'streets.py'
    settings = load_config(path, {'train_cfg.max_iters': steps}).to_dict()
    del settings['val_cfg'], settings['train_cfg']['val_interval'], settings['auto_scale_lr']
    wrapper, decay = settings['optim_wrapper'], settings['param_scheduler'][-1]
    wrapper['paramwise_cfg']['bypass_duplicate'] = True  # RTMDet's levels share their weights.
    if not from_scratch:
        decay['begin'] = min(settings['param_scheduler'][0]['end'], steps - 1)
        wrapper['optimizer']['lr'] /= 2
        for of_necks in wrapper['paramwise_cfg']['custom_keys'].values():
            of_necks['lr_mult'] *= 2
    if is_detr:  # As in their own recipes.
        wrapper['clip_grad']['max_norm'] = 0.1
        wrapper['paramwise_cfg']['custom_keys']['backbone'] = dict(lr_mult=0.1)
    settings['default_hooks'] = dict(
        logger=dict(type='LoggerHook', interval=max(1, min(50, steps // 20))),
        checkpoint=dict(
            type='CheckpointHook', by_epoch=False, interval=max(1, steps // 10), max_keep_ckpts=1
        ),
    )
    return settings, decay['begin'] if from_scratch else 0
