"""How well MeGA-CDA's attention finds the target's objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmdet.registry import HOOKS
from mmengine.dist import collect_results, is_main_process
from mmengine.runner import Runner

from mmda.engine.distributed import detector_of
from mmda.engine.hooks.neck_weights import NeckHook, necks_of
from mmda.errors import UserError
from mmda.evaluation.scenes import Scene
from mmda.models.necks import CategoryAlignmentNeck

# By `<neck>.<layer>`, each class's cells [4, K]: attended and in a box, attended, in a box, valid.
Counts = dict[str, np.ndarray]


@torch.no_grad()
def count_cells(model: Any, item: dict) -> Counts:
    """The counts of a val image; none for one of the source."""
    if item['data_samples'].get('domain', 'target') != 'target':
        return {}
    scene, counts = Scene.of(model, item, 'target', is_val=True), {}
    for name, neck in necks_of(model, CategoryAlignmentNeck).items():
        for layer in neck.layers:
            features = scene.maps[layer]
            attended = (neck.attention(layer, features) > neck.threshold) & features.valid
            inside = features.class_masks(scene.objects, neck.num_classes)
            cells = [attended & inside, attended, inside, features.valid.expand_as(inside)]
            counts[f'{name}.{layer}'] = torch.stack(cells).sum((2, 3, 4)).cpu().numpy()
    return counts


def attention_figures(counts: np.ndarray, classes: Sequence[str]) -> dict[str, dict[str, float]]:
    """By class, for those with a true box. Attention that is empty has a precision of 0."""
    return {
        name: dict(
            lift=hits / max(attended, 1) / (inside / valid),
            precision=100 * hits / max(attended, 1),
            chance=100 * inside / valid,
            recall=100 * hits / inside,
            share=100 * attended / valid,
        )
        for name, (hits, attended, inside, valid) in zip(classes, counts.T.tolist(), strict=True)
        if inside
    }


@HOOKS.register_module()
class AttentionPrecisionHook(NeckHook):
    """Adds ``attention/<neck>.<layer>/<figure>_<class>`` and the mean ``lift`` to each evaluation.

    ``lift`` is the precision of the binary attention against the true boxes, over chance.
    """

    def __init__(self) -> None:
        self._counts: list[Counts] = []

    def before_run(self, runner: Runner) -> None:
        if not necks_of(detector_of(runner), CategoryAlignmentNeck):
            raise UserError(
                f'{runner.cfg.filename}: the model has no CategoryAlignmentNeck, so no attention '
                "to measure. Use MeGA-CDA's config."
            )

    def before_val(self, runner: Runner) -> None:
        self.load_necks(runner)

    before_test = before_val

    def _after_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any, outputs: Any, mode: str
    ) -> None:
        if mode != 'train':
            for inputs, sample in zip(
                data_batch['inputs'], data_batch['data_samples'], strict=True
            ):
                item = dict(inputs=inputs, data_samples=sample)
                self._counts.append(count_cells(detector_of(runner), item))

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        metrics.update(self._measure(runner, runner.val_dataloader.dataset))

    def after_test_epoch(self, runner: Runner, metrics: Any = None) -> None:
        metrics.update(self._measure(runner, runner.test_dataloader.dataset))

    def _measure(self, runner: Runner, dataset: Any) -> dict[str, float]:
        # 'gpu' means over the process group, on any device.
        images, self._counts = collect_results(self._counts, len(dataset), 'gpu'), []
        if not is_main_process():
            return {}
        images = [image for image in images if image]
        metrics = {}
        for layer in images[0]:
            total = np.sum([image[layer] for image in images], axis=0)
            by_class = attention_figures(total, dataset.metainfo['classes'])
            lift = float(np.mean([figures['lift'] for figures in by_class.values()]))
            metrics[f'attention/{layer}/lift'] = lift
            lines = [f'Attention of {layer}: {lift:.2f} times chance, over the classes']
            for name, figures in by_class.items():
                metrics |= {f'attention/{layer}/{key}_{name}': v for key, v in figures.items()}
                lines.append(f'{name}: ' + ', '.join(f'{k} {v:.2f}' for k, v in figures.items()))
            runner.logger.info('\n  '.join(lines))
        return metrics
