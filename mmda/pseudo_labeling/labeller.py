"""The labeller: a Faster R-CNN on a frozen ViT, whose heads train on cached features."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import Config
from mmengine.dataset import Compose
from mmengine.device import get_device

from mmda.config import load_config, shipped_root
from mmda.datasets.pipelines import get_input_size
from mmda.datasets.tiling import Tiling
from mmda.deploy import stock
from mmda.deploy.export import thresholds_of
from mmda.deploy.predictor import Predictor, build_fast_detector
from mmda.engine.checkpoint import Checkpoint
from mmda.errors import UserError
from mmda.models.detection_limits import raise_detection_limits
from mmda.pseudo_labeling.anchors import fit_anchors, measure_small_objects
from mmda.pseudo_labeling.crowding import count_max_objects
from mmda.pseudo_labeling.data import LabellingData
from mmda.pseudo_labeling.feature_cache import build_feature_pipeline, replace_backbone
from mmda.pseudo_labeling.vit import PretrainedViT

DEFAULT_SCALE = (1333, 800)
# The cost of attention grows with the fourth power of the side.
MAX_CPU_SIDE = 700
STEPS_PER_ADAPTATION_STEP = 2
LEARNING_RATE, WARM_UP_STEPS = 6e-4, 100


@dataclass(frozen=True)
class LabellerSettings:
    """A config's ``labeller``.

    Attributes:
        vit: See ``fetch_vit``. With None, or with no ground truth, the starting model labels.
        steps: The length of the labeller's training.
        scale: The bounds on the longer and the shorter side of its input.
        cache_gb: The size limit of the feature cache.
        tiling: The config's top-level ``tiling``.
    """

    vit: str | None = 'auto'
    steps: int = 2000
    scale: tuple[int, ...] = DEFAULT_SCALE
    cache_gb: float = 20
    tiling: Tiling | None = None

    @classmethod
    def from_config(cls, cfg: Config) -> 'LabellerSettings':
        """Read ``cfg.labeller``. The defaults follow the run's length and its test pipeline."""
        options = {k: v for k, v in cfg.labeller.items() if v is not None or k == 'vit'}
        if 'steps' not in options and (max_iters := cfg.train_cfg.get('max_iters')):
            adaptation_steps = max(1, max_iters - cfg.model.get('burn_in', 0))
            options['steps'] = STEPS_PER_ADAPTATION_STEP * adaptation_steps
        input_size = get_input_size(stock.stock_pipeline(cfg)) or DEFAULT_SCALE
        options['scale'] = tuple(options.get('scale') or input_size)
        try:
            settings = cls(**options, tiling=Tiling.from_settings(cfg.get('tiling')))
        except TypeError as error:
            raise UserError(f'labeller: {error}. Check its spelling.') from error
        if not isinstance(settings.steps, int) or settings.steps < 1:
            raise UserError(f'labeller.steps is {settings.steps!r}. Use an integer above 0.')
        return settings


def build_labeller_config(
    vit: PretrainedViT, data: LabellingData, settings: LabellerSettings
) -> Config:
    """Return the model, test pipeline and classes of a labeller that is sized to ``data``."""
    if not data.scored:
        raise UserError('The labelled images have no boxes to train the labeller on.')
    scale, tiling = settings.scale, settings.tiling
    if get_device() == 'cpu':
        scale = tuple(round(side * min(1, MAX_CPU_SIDE / max(scale))) for side in scale)
    with torch.device('meta'):
        backbone = stock.build_detector(vit.backbone)
    if (patch := backbone.patch_size) % 2:
        raise UserError(f'The labeller needs a ViT with an even patch size, not {patch}.')
    model = load_config(shipped_root() / 'configs/_base_/models/vit_labeller.py').model
    model.backbone = vit.backbone
    model.data_preprocessor.update(mean=vit.mean, std=vit.std, pad_size_divisor=patch)
    model.neck.in_channels = backbone.channels
    anchors = model.rpn_head.anchor_generator
    anchors.update(strides=[patch // 2, patch], centers=[(patch / 4,) * 2, (patch / 2,) * 2])
    fit_anchors(anchors, measure_small_objects(data.training, scale, tiling))
    model.roi_head.bbox_roi_extractor.featmap_strides = [patch // 2]
    model.roi_head.bbox_head.num_classes = len(data.classes)
    raise_detection_limits(model, count_max_objects([*data.training, *data.reference], tiling))
    pipeline = [
        dict(type='LoadImageFromFile'),
        dict(type='Resize', scale=tuple(scale), keep_ratio=True),
        dict(type='PackDetInputs'),
    ]
    cfg = Config(dict(model=model, test_pipeline=pipeline, metainfo=dict(classes=data.classes)))
    cfg.tiling = tiling and tiling.as_settings()
    return cfg


def build_training_settings(
    labeller_cfg: Config, settings: LabellerSettings, annotation_file: Path, seed: int
) -> dict:
    """Return the config that trains the labeller's heads on the COCO file ``annotation_file``."""
    pipeline = build_feature_pipeline(
        vit=settings.vit,
        scale=labeller_cfg.test_pipeline[1].scale,
        cache_gb=settings.cache_gb,
        flip_probability=0.5,
    )
    if settings.tiling:
        tile = dict(type='RandomTile', on_grid=True, **settings.tiling.as_settings())
        pipeline = [dict(type='LoadImage'), tile, *pipeline]
    source = dict(
        type='CocoDataset',
        ann_file=str(annotation_file),
        data_prefix=dict(img=''),
        metainfo=labeller_cfg.metainfo,
        pipeline=[dict(type='LoadAnnotations'), *pipeline],
    )
    steps = settings.steps
    return dict(
        model=replace_backbone(labeller_cfg.model),
        train_dataloader=dict(
            num_workers=0,
            sampler=dict(type='DualDomainSampler', num_source=1, num_target=0, balance_from=0),
            dataset=dict(type='DualDomainDataset', source=source),
        ),
        train_cfg=dict(type='IterBasedTrainLoop', max_iters=steps),
        optim_wrapper=dict(
            optimizer=dict(type='AdamW', lr=LEARNING_RATE, weight_decay=0.05),
            clip_grad=dict(max_norm=10),
        ),
        param_scheduler=[
            dict(type='LinearLR', start_factor=0.01, by_epoch=False, end=WARM_UP_STEPS),
            dict(
                type='LinearLR',
                start_factor=1.0,
                end_factor=0.002,
                by_epoch=False,
                begin=steps // 2,
                end=steps,
            ),
        ],
        default_hooks=dict(
            checkpoint=dict(by_epoch=False, interval=max(1, steps // 10), max_keep_ckpts=1)
        ),
        log_processor=dict(by_epoch=False),
        randomness=dict(seed=seed),
    )


class LabellerPredictor(Predictor):
    """Runs the labeller of ``cfg`` and ``checkpoint`` on image files, through the feature cache."""

    def __init__(self, cfg: Config, checkpoint: Checkpoint, cache_gb: float) -> None:
        model, pipeline = stock.stock_model(cfg), stock.stock_pipeline(cfg)
        vit_weights, head_weights = {}, {}
        for key, value in checkpoint.state_dict.items():
            if key.startswith('backbone.'):
                vit_weights[key.removeprefix('backbone.')] = value
            else:
                head_weights[key] = value
        heads = replace(checkpoint, contents=dict(state_dict=head_weights))
        detector = build_fast_detector(replace_backbone(model), heads)
        classes, tiling = (
            stock.class_names(cfg, checkpoint),
            Tiling.from_settings(cfg.get('tiling')),
        )
        super().__init__(detector, pipeline, classes, thresholds_of(cfg, classes), tiling)
        normalization = model.data_preprocessor.mean, model.data_preprocessor.std
        vit = PretrainedViT(model.backbone.to_dict(), vit_weights, *normalization)
        options = dict(vit=vit, scale=pipeline[1]['scale'], cache_gb=cache_gb)
        self._feature_pipeline = Compose(build_feature_pipeline(**options))

    def prepare(self, image: Any) -> dict:
        is_tile = isinstance(image, np.ndarray)
        return self._feature_pipeline(dict(img=image) if is_tile else dict(img_path=image.path))
