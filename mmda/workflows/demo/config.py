"""The shipped streets configs, scaled down to the drawn scenes and to random initial weights."""

from pathlib import Path

from mmengine import Config

from mmda.config.load import load_config, shipped_root
from mmda.nesting import nested_dicts
from mmda.workflows.demo.scenes import CLASSES, HEIGHT, WIDTH, write_scenes

# The folders that the streets configs name, with their sizes here.
FOLDERS = {'day_train': 600, 'fog_train': 400, 'fog_val': 150}
BATCH = 2


def write_data(root: Path) -> None:
    """The same scenes for every seed."""
    for seed, (name, count) in enumerate(FOLDERS.items()):
        write_scenes(root / name, count, foggy=name.startswith('fog'), seed=seed)


def burn_in_of(iters: int) -> int:
    return iters // 2


def demo_config(method: str, data_root: Path, iters: int, seed: int) -> Config:
    schedule = {
        'train_cfg.max_iters': iters,
        'model.burn_in': burn_in_of(iters),
        'model.ramp': iters // 20,
        'param_scheduler.0.end': max(2, iters // 20),
        'param_scheduler.1.begin': burn_in_of(iters),
    }
    cfg = load_config(shipped_root() / 'configs' / method / 'streets_fog.py', schedule)
    for loader in ('train_dataloader', 'val_dataloader'):
        cfg[loader].num_workers = 0
        for node in nested_dicts(cfg[loader].dataset):
            if 'path' in node:
                folder = data_root.resolve() / Path(node['path']).stem
                node['path'] = str(folder)
                if 'images' in node:
                    node.update(path=f'{folder}.json', images=str(folder))
                    node['metainfo'] = dict(classes=CLASSES)
            if 'scale' in node:
                node['scale'] = (WIDTH, HEIGHT)
    for node in nested_dicts(cfg.model):
        if 'nms_pre' in node:
            node.update(nms_pre=150, max_per_img=48)
    cfg.merge_from_dict(
        {
            'model.backbone': dict(
                base_channels=16, stem_channels=16, frozen_stages=-1, init_cfg=None
            ),
            # Random weights have no batch-norm statistics to freeze.
            'model.backbone.norm_cfg': dict(type='GN', num_groups=4, requires_grad=True),
            'model.neck': dict(in_channels=[32, 64], out_channels=32),
            'model.rpn_head': dict(in_channels=32, feat_channels=32),
            'model.rpn_head.anchor_generator': dict(scales=[2, 3], base_sizes=[8, 16]),
            'model.roi_head.bbox_roi_extractor.out_channels': 32,
            'model.roi_head.bbox_head': dict(
                in_channels=32, fc_out_channels=128, num_classes=len(CLASSES)
            ),
            'model.train_cfg.rpn.sampler.num': 64,
            'model.train_cfg.rcnn.sampler.num': 32,
            'model.num_rois': 32,
            'train_dataloader.sampler.num_source': BATCH,
            'val_dataloader.batch_size': 10,
            'val_dataloader.dataset.source': None,
            'optim_wrapper.optimizer.lr': 1e-3,
            'randomness.seed': seed,
            'log_level': 'ERROR',
        }
    )
    cfg.test_dataloader = cfg.val_dataloader
    if cfg.model.get('adaptation'):
        cfg.train_dataloader.sampler.num_target = BATCH
    if method == 'mega_cda':
        # With random initial weights, the necks' defaults make the target's AP50 oscillate.
        for name, reversal in (('image', 0.4), ('category', 0.2)):
            loss = dict(type='LeastSquaresDomainLoss', sigmoid=False)
            cfg.model.adaptation[name].update(loss=loss, reversal=reversal, reverse_source=False)
    return cfg
