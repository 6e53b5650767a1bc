"""The hook that draws attention maps, proposal graphs and RoI features."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from mmdet.registry import HOOKS
from mmengine.dist import master_only
from mmengine.runner import Runner

from mmda.datasets.dual_domain import seeded
from mmda.engine.distributed import detector_of
from mmda.engine.hooks.neck_weights import NeckHook, necks_of
from mmda.errors import UserError
from mmda.evaluation.scenes import Scene
from mmda.models import DomainAdaptiveRCNN
from mmda.models.fast.roi_reader import is_readable, read_rois
from mmda.models.necks import CategoryAlignmentNeck, PrototypeAlignmentNeck
from mmda.reports.pictures import attention_picture, features_picture, graph_picture

SHOWN_IMAGES = 2  # of each domain
BOXES_AN_IMAGE = 20


def _has_rois(model: Any) -> bool:
    return isinstance(model, DomainAdaptiveRCNN) and is_readable(model.detector.roi_head)


def _can_draw(model: Any) -> bool:
    return _has_rois(model) or bool(necks_of(model, CategoryAlignmentNeck))


def _spread_over(dataset: Any, count: int) -> list[dict]:
    """``count`` evenly spaced items. Those with the most classes, and so most to show, lead."""
    indices = np.linspace(0, len(dataset) - 1, min(count, len(dataset)))
    items = [dataset[round(index)] for index in indices.tolist()]
    labels = [item['data_samples'].gt_instances.get('labels', torch.zeros(0)) for item in items]
    return [items[k] for k in sorted(range(len(items)), key=lambda k: -len(labels[k].unique()))]


@HOOKS.register_module()
class AdaptationPicturesHook(NeckHook):
    """After each evaluation of a training, hands the visualizer the pictures that the model has.

    They are ``attention.<neck>.<layer>``, ``graph.<neck>`` and ``features``.

    Args:
        num_images: How many images of each domain to look at.
        in_training: Draw during a training.
        in_test: Draw when a checkpoint is tested.
    """

    priority = 'LOWEST'  # The metrics are on disk first.

    def __init__(
        self, num_images: int = 16, in_training: bool = True, in_test: bool = False
    ) -> None:
        if num_images < 1:
            raise UserError(f'num_images is {num_images}. For no pictures, set in_training=False.')
        self.num_images = num_images
        self.in_training = in_training
        self.in_test = in_test

    def before_test(self, runner: Runner) -> None:
        if self.in_test:
            if not _can_draw(detector_of(runner)):
                raise UserError(
                    f'{runner.cfg.filename}: the model has nothing to draw. Pictures need a '
                    'DomainAdaptiveRCNN or a CategoryAlignmentNeck, and no --tta.'
                )
            self.load_necks(runner)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        if self.in_training and self._trained and _can_draw(detector_of(runner)):
            source = getattr(runner.train_dataloader.dataset, 'source', None)
            self._draw(runner, runner.val_dataloader.dataset, source, runner.iter)

    def after_test_epoch(self, runner: Runner, metrics: Any = None) -> None:
        if self.in_test:
            self._draw(runner, runner.test_dataloader.dataset, None, self.loaded_step)

    @master_only
    def _draw(self, runner: Runner, val: Any, train_source: Any, step: int) -> None:
        source, target = getattr(val, 'source', None), getattr(val, 'target', val)
        sets = [('source', source or train_source, bool(source)), ('target', target, True)]
        model, names = detector_of(runner), val.metainfo['classes']
        # A stock config often keeps its 80 outputs for data with fewer classes.
        classes = [*names, *map(str, range(len(names), model.num_classes))]
        # Training images are augmented, which must not move the run's own generators.
        with seeded(0), torch.no_grad():
            for name, rgb in self._pictures(model, sets, classes):
                runner.visualizer.add_image(name, rgb, step)

    def _pictures(
        self, model: Any, sets: Sequence[tuple[str, Any, bool]], classes: Sequence[str]
    ) -> Iterator[tuple[str, np.ndarray]]:
        shown, points = [], []
        for domain, dataset, is_val in sets:
            items = _spread_over(dataset or (), self.num_images)
            for rank, item in enumerate(items if _has_rois(model) else items[:SHOWN_IMAGES]):
                scene = Scene.of(model, item, domain, is_val)
                shown += [scene] if rank < SHOWN_IMAGES else []
                if _has_rois(model) and (labels := scene.labels[:BOXES_AN_IMAGE]):
                    boxes = scene.objects.boxes[:, : len(labels)]
                    rois = read_rois(model.detector.roi_head, scene.features, boxes)
                    pairs = zip(rois.embedding[0], labels, strict=True)
                    points += [(*pair, domain == 'target') for pair in pairs]
        if len(points) > 2:
            embeddings, *tags = zip(*points, strict=True)
            classes_of, is_target = map(np.array, tags)
            yield (
                'features',
                features_picture(torch.stack(embeddings), classes_of, is_target, classes),
            )
        for name, neck in necks_of(model, CategoryAlignmentNeck).items():
            for layer in neck.layers:
                yield f'attention.{name}.{layer}', attention_picture(neck, layer, shown, classes)
        for name, neck in necks_of(model, PrototypeAlignmentNeck).items():
            if neck.graph:
                yield f'graph.{name}', graph_picture(model, neck, shown, classes)
