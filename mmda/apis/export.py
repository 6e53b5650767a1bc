"""``export_detector``."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from mmengine import Config

from mmda.apis.arguments import Data, PathLike, enter_workflow, to_data_argument
from mmda.datasets import ImageSet
from mmda.datasets.tiling import Tiling
from mmda.deploy import stock
from mmda.deploy.export import CONFIG, WEIGHTS, export_model, open_model, thresholds_of
from mmda.deploy.onnx.export import export_onnx
from mmda.deploy.predictor import Predictor
from mmda.engine import Checkpoint
from mmda.engine.output_classes import get_trained_classes
from mmda.errors import UserError, first_few
from mmda.evaluation.thresholds import MIN_BOXES, update_thresholds
from mmda.models.detection_limits import raise_detection_limits
from mmda.pseudo_labeling.crowding import count_max_objects
from mmda.utils.progress import print_status
from mmda.workflows.evaluate import fit_thresholds


@dataclass(frozen=True)
class ExportResult:
    """The result of ``export_detector``.

    Attributes:
        files: The config and the checkpoint, or the ONNX file.
        thresholds: The score threshold of each class.
        mmda_components: The model's components that MMDetection lacks. If there are any, mmda must
            be installed where the model runs.
    """

    files: list[Path]
    thresholds: dict[str, float]
    mmda_components: list[str]


def _fit_to_val(cfg: Config, checkpoint: Checkpoint, image_set: ImageSet) -> list[float]:
    """Raise the detection limits of ``cfg`` for ``image_set``, and return refitted thresholds."""
    object_count = count_max_objects(image_set.images, Tiling.from_settings(cfg.get('tiling')))
    if raise_detection_limits(cfg.model, object_count):
        print_status(f'An image has {object_count:,} objects, so the detection limits are raised')
    predictor, counts_by_name = Predictor.of(cfg, checkpoint), image_set.box_counts()
    box_counts = np.array([counts_by_name.get(name, 0) for name in predictor.classes])
    fitted = fit_thresholds(predictor, image_set)
    thresholds = update_thresholds(predictor.thresholds, fitted, box_counts)
    if unchanged := [
        name
        for label, name in enumerate(get_trained_classes(predictor.classes))
        if box_counts[label] < MIN_BOXES and thresholds[label] == predictor.thresholds[label]
    ]:
        print_status(
            f'Thresholds unchanged, as --val has under {MIN_BOXES} boxes: {first_few(unchanged)}'
        )
    return thresholds.tolist()


def export_detector(
    model: PathLike,
    output: PathLike,
    *,
    config: PathLike | None = None,
    onnx: bool = False,
    val: Data | None = None,
    rename: Mapping[str, str] | None = None,
    verbose: bool = False,
) -> ExportResult:
    """Write a detector as ``config.py`` and ``model.pth`` for plain MMDetection, or as ONNX.

    Args:
        model: A work dir, an export or a checkpoint.
        output: The directory to write into, or a file that ends in ``.onnx``.
        config: The checkpoint's config; by default the one inside it.
        onnx: Write ``model.onnx`` into the directory ``output``.
        val: Labelled images on which to fit each class's score threshold. The detection
            limits are raised if these images need it.
        rename: Maps class names of ``val`` to the model's.
        verbose: Print what was read, and the progress.

    Raises:
        UserError: If an output file exists, or if the model cannot be exported.
    """
    output_path = Path(output).expanduser()
    if output_path.suffix.lower() == '.onnx':
        files = [output_path]
    else:
        files = [output_path / name for name in (['model.onnx'] if onnx else [CONFIG, WEIGHTS])]
    if existing := [path for path in files if path.exists()]:
        raise UserError(f'{existing[0]} exists, and is never overwritten. Choose another path.')
    with enter_workflow(verbose, config or model):
        cfg, checkpoint = open_model(os.fspath(model), config and os.fspath(config))
        classes, components = stock.class_names(cfg, checkpoint), []
        thresholds = thresholds_of(cfg, classes)
        if val is not None:
            image_set = to_data_argument(val).read_labels('val', rename=dict(rename or {}))
            print_status(image_set.describe('Val'))
            thresholds = _fit_to_val(cfg, checkpoint, image_set)
        if len(files) == 1:
            export_onnx(cfg, checkpoint, files[0], thresholds)
        else:
            components = export_model(cfg, checkpoint, output_path, thresholds)
    by_class = dict(zip(get_trained_classes(classes), thresholds, strict=False))
    return ExportResult(files, by_class, components)
