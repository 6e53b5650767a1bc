"""The detector to adapt: the user's own, or one of stock parts that is sized to the data."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from mmdet.models.dense_heads import AnchorHead, RTMDetInsHead
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.detectors import DetectionTransformer, SingleStageDetector, TwoStageDetector
from mmdet.registry import MODELS
from mmengine import Config, ConfigDict

from mmda.config import load_config, shipped_root
from mmda.datasets.pipelines import type_name
from mmda.datasets.tiling import Tiling
from mmda.deploy import stock
from mmda.errors import UserError
from mmda.models.assigner import DEFAULT_IGNORE_IOF_THRESHOLD
from mmda.nesting import nested_dicts
from mmda.pseudo_labeling.anchors import fit_anchors, get_smallest_anchor, measure_small_objects
from mmda.workflows.adapt.data import Data
from mmda.workflows.tiling import choose_input, compute_median_size

ADAPTIVE_TYPES = {
    TwoStageDetector: 'DomainAdaptiveRCNN',
    SingleStageDetector: 'DomainAdaptiveSingleStage',
}
DETR = 'DomainAdaptiveDETR'
MIXING = ('Mosaic', 'CachedMosaic', 'MixUp', 'CachedMixUp', 'CopyPaste')
# Test-time steps that move the pixels, and would not take training boxes along.
UNTRAINABLE = ('RandomCenterCropPad', 'MultiScaleFlipAug', 'TestTimeAug')


@dataclass
class Detector:
    """An adaptive detector's config with no method yet, and how images reach it.

    ``steps`` are the stock test pipeline's transforms, from loading to just before packing.
    """

    model: ConfigDict
    stock_type: str
    steps: list[dict]
    flip: bool = True
    imports: dict = field(default_factory=lambda: dict(imports=['mmda']))
    notes: list[str] = field(default_factory=list)
    tiling: Tiling | None = None

    @property
    def test_pipeline(self) -> list[dict]:
        return [*self.steps, dict(type='LoadAnnotations'), dict(type='PackDetInputs')]

    @property
    def train_pipeline(self) -> list[dict]:
        load, *steps = self.steps
        plain_load = not any(value for key, value in load.items() if key != 'type')
        if self.tiling:
            tile = dict(type='RandomTile', **self.tiling.as_settings())
            steps = [{**load, 'type': 'LoadImage'}, tile, *steps]
        elif plain_load and steps and type_name(steps[0]) == 'Resize' and steps[0].get('scale'):
            steps[0] = {'keep_ratio': False, **steps[0], 'type': 'LoadResizedImage'}
        else:
            steps.insert(0, {**load, 'type': 'LoadImage'})
        if self.flip:
            padding = (index for index, step in enumerate(steps) if type_name(step) == 'Pad')
            steps.insert(next(padding, len(steps)), dict(type='RandomFlip', prob=0.5))
        labels = dict(type='LoadAnnotations', with_mask=self.model.get('train_masks', False))
        return [labels, *steps, dict(type='PackDetInputs')]


def _is_a(head: dict | None, kind: type) -> bool:
    return head is not None and issubclass(MODELS.get(head['type']) or object, kind)


def adaptive_type(cfg: Config) -> str:
    """The adaptive detector that computes what the config's does."""
    model = stock.stock_model(cfg)
    kind: Any = MODELS.get(model.type) or object
    needs_semantic_labels = (model.get('roi_head') or {}).get('semantic_head')
    head = model.get('rpn_head') or model.get('bbox_head')
    where = cfg.filename or 'The checkpoint'
    if (channels := (model.get('backbone') or {}).get('in_channels', 3)) != 3:
        raise UserError(
            f'{where}: the model takes {channels}-channel images, and mmda adapts models of 3 '
            'channels.\nLeave out --config and --checkpoint to train a new one on them.'
        )
    if _is_a(head, RTMDetInsHead):
        raise UserError(
            f'{where}: {head.type} trains only on boxes with masks, and target images have none. '
            'Use a detector of boxes, or Mask R-CNN.'
        )
    if issubclass(kind, DetectionTransformer) and kind.loss is DetectionTransformer.loss:
        return DETR
    if _is_a(head, BaseDenseHead) and not needs_semantic_labels:
        for base, name in ADAPTIVE_TYPES.items():
            methods = ('extract_feat', 'loss', 'predict')
            if all(getattr(kind, method, None) is getattr(base, method) for method in methods):
                return name
    raise UserError(
        f'{where}: mmda cannot adapt {model.type}. It takes Faster, Mask and Cascade R-CNN, '
        'DETR, Deformable DETR, DINO, and one-stage detectors such as RetinaNet and RTMDet.\n'
        'Leave out --config and --checkpoint to train a new detector.'
    )


def _image_steps(cfg: Config) -> list[dict]:
    pipeline = stock.stock_pipeline(cfg)
    steps = [s for s in pipeline if type_name(s) not in ('LoadAnnotations', 'PackDetInputs')]
    names = [type_name(step) for step in steps]
    if names[:1] != ['LoadImageFromFile'] or set(names) & set(UNTRAINABLE):
        raise UserError(
            f'{cfg.filename or "The checkpoint"}: cannot train on the test pipeline '
            f'({", ".join(names)}). Use one of LoadImageFromFile, Resize and Pad.'
        )
    return steps


def users_detector(cfg: Config, data: Data, is_trained: bool, keeps_classes: bool) -> Detector:
    """The architecture, normalisation and input size of ``cfg``, for the classes of ``data``."""
    given, notes = stock.stock_model(cfg, keep_pretrained=not is_trained), []
    model = ConfigDict(given, type=adaptive_type(cfg), frozen_norm=is_trained)
    if model.type == DETR:
        model.stock_type = given.type
    head = model.get('rpn_head') or model.bbox_head
    if _is_a(head, AnchorHead) and not model.get('train_cfg'):
        raise UserError(f'{cfg.filename}: the model has no train_cfg. Give its training config.')
    for part in nested_dicts(model):
        if part.get('type') == 'SyncBN':  # It runs on GPUs alone, and has the same weights.
            part['type'] = 'BN'
        if 'num_classes' in part and part is not model.get('rpn_head'):
            part['num_classes'] = len(data.classes)
        if part.get('type') == 'MaxIoUAssigner' and part.get('ignore_iof_thr', -1) <= 0:
            part['ignore_iof_thr'] = DEFAULT_IGNORE_IOF_THRESHOLD
    if (model.get('data_preprocessor') or {}).pop('batch_augments', None):
        notes.append('The batch_augments of the data preprocessor are left out.')
    if model.get('roi_head', {}).get('mask_head'):
        has_masks = bool(data.trained) and all(each.has_masks for each in data.trained)
        model.train_masks = has_masks and not keeps_classes
        if not model.train_masks:
            notes.append('Some boxes have no masks: the mask head is kept, untrained.')

    training = cfg.to_dict().get('train_dataloader')
    used = {type_name(step) for step in nested_dicts(training) if step.get('type')}
    if mixing := [name for name in MIXING if name in used]:
        notes.append(f'A plain training pipeline replaces the one with {" and ".join(mixing)}.')
    flip = not training or 'RandomFlip' in used  # A mirror image can be of another class.
    imports = stock.custom_imports(cfg, with_mmda=True)
    tiling = Tiling.from_settings(cfg.get('tiling'))
    return Detector(model, given.type, _image_steps(cfg), flip, imports, notes, tiling)


def get_distributed_settings(cfg: Config, default_env_cfg: dict, gpus: int) -> dict:
    """Return the top-level settings of the user's ``cfg`` that its model needs under DDP."""
    user_settings, settings = cfg.to_dict(), dict[str, Any]()
    if stock.has_unused_parameters(cfg):
        settings['find_unused_parameters'] = True
    if (user_settings.get('model_wrapper_cfg') or {}).get('static_graph'):
        # Activation checkpointing can need this. The wrapper's type may not suit mmda's step.
        wrapper = dict(type='MMDistributedDataParallel', static_graph=True)
        settings['model_wrapper_cfg'] = wrapper if gpus else dict(wrapper, device_ids=None)
    if gpus and user_settings.get('sync_bn'):  # SyncBatchNorm runs on GPUs alone.
        settings['sync_bn'] = user_settings['sync_bn']
    if dist_cfg := (user_settings.get('env_cfg') or {}).get('dist_cfg'):
        settings['env_cfg'] = dict(default_env_cfg, dist_cfg=dist_cfg)
    return settings


def new_detector(
    data: Data, on_gpu: bool, size: int | None = None, tile_size: int | None = None
) -> Detector:
    """A Faster R-CNN from ImageNet weights, whose input, tiling and anchors suit the source."""
    name, usual_side, longest_side = ('r50_fpn', 1333, 2048) if on_gpu else ('r18_light', 640, 1024)
    model = load_config(shipped_root() / 'configs' / '_base_' / 'models' / f'{name}.py').model
    model.roi_head.bbox_head.num_classes = len(data.classes)
    anchors = model.rpn_head.anchor_generator

    splits = [split.images.images for split in data.trained]
    images = [image for split in splits for image in split]
    # The side at which a small object is as large as the smallest anchor.
    ideal_side = get_smallest_anchor(anchors) / measure_small_objects(images, (1, 1))
    side = min(compute_median_size(images)[0], np.clip(ideal_side, usual_side, longest_side))
    tile_input_side = min(tile_size, longest_side) if tile_size else usual_side
    scale, tiling = choose_input(splits, size or side, size or tile_input_side, tile_size)
    # Whole images of any shape are measured by their longer side.
    bounds = scale if tiling else (scale[0], scale[0])
    fit_anchors(anchors, measure_small_objects(images, bounds, tiling))

    resize = dict(type='Resize', scale=scale, keep_ratio=True)
    note = (
        f'A new Faster R-CNN with ResNet-{model.backbone.depth}, for images of {scale[0]} x '
        f'{scale[1]} and anchors from {get_smallest_anchor(anchors):.0f} pixels.'
    )
    steps: list[dict] = [dict(type='LoadImageFromFile'), resize]
    return Detector(model, 'FasterRCNN', steps, notes=[note], tiling=tiling)
