"""``evaluate_detector``."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mmda.apis.arguments import Data, PathLike, enter_workflow, to_data_argument
from mmda.deploy.predictor import Predictor
from mmda.utils.progress import print_status
from mmda.workflows.evaluate import evaluate


@dataclass(frozen=True)
class ClassMetrics:
    """One class's metrics, from 0 to 100. ``precision`` is None if nothing is detected.

    ``precision`` and ``recall`` are at IoU 0.5 and at the model's score ``threshold``.
    """

    box_count: int
    ap50: float
    ap: float
    threshold: float
    precision: float | None
    recall: float


@dataclass(frozen=True)
class EvaluationResult:
    """The result of ``evaluate_detector``. AP is COCO's, from 0 to 100; None without objects.

    Attributes:
        ap50_interval: The 95% bootstrap interval of ``ap50``.
        classes: The metrics of each class that has ground truth, by name.
        false_positives: Each class's false positive count at the model's thresholds, by name.
        summary: All results, as ``mmda evaluate --json`` prints them.
    """

    image_count: int
    ap50: float | None
    ap50_interval: tuple[float, float] | None
    ap: float | None
    classes: dict[str, ClassMetrics]
    false_positives: dict[str, int]
    summary: dict = field(repr=False)

    @classmethod
    def from_summary(cls, summary: dict) -> 'EvaluationResult':
        keys = ('boxes', 'AP50', 'AP', 'threshold', 'precision', 'recall')
        classes = {
            name: ClassMetrics(*(metrics[key] for key in keys))
            for name, metrics in summary['classes'].items()
        }
        interval = summary['AP50_interval'] and tuple(summary['AP50_interval'])
        mean_metrics = summary['AP50'], interval, summary['AP']
        return cls(summary['images'], *mean_metrics, classes, summary['false_positives'], summary)


def evaluate_detector(
    model: PathLike | Predictor,
    data: Data,
    *,
    config: PathLike | None = None,
    threshold: float | None = None,
    tile_size: int | None = None,
    rename: Mapping[str, str] | None = None,
    report: PathLike | None = None,
    verbose: bool = False,
) -> EvaluationResult:
    """Score a model on labelled images.

    Args:
        model: A work dir, an export, a checkpoint, an ONNX file or a ``Predictor``.
        data: Labelled images; of several splits, ``val``.
        config: The checkpoint's config; by default the one inside it.
        threshold: One score threshold for all classes, in place of the model's.
        tile_size: The longer side of a tile in pixels, or 0 for none, in place of the model's.
        rename: Maps class names of the data to the model's.
        report: An HTML file to write, with the metrics and the images that have most errors.
        verbose: Print what was read, and the progress.

    Raises:
        UserError: If the model or the data cannot be used, or if they have no class in common.
    """
    with enter_workflow(verbose, config or model):
        image_set = to_data_argument(data).read_evaluation_set(dict(rename or {}))
        print_status(description := image_set.describe('Data'))
        if isinstance(model, Predictor):
            predictor, notes = model, description.splitlines()
        else:
            predictor = Predictor.open(os.fspath(model), config and os.fspath(config))
            notes = [f'Model: {model}', *description.splitlines()]
        if threshold is not None:
            predictor = predictor.with_threshold(threshold)
        if tile_size is not None:
            predictor = predictor.with_tile_size(tile_size)
        page = Path(report).expanduser() if report else None
        return EvaluationResult.from_summary(evaluate(predictor, image_set, page, notes))
