"""``generate_pseudo_labels``."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from mmda.apis.arguments import (
    Data,
    PathLike,
    enter_workflow,
    resolve_vit,
    to_class_names,
    to_data_argument,
)
from mmda.datasets.paths import absolute_path
from mmda.datasets.writers import open_writer
from mmda.engine import describe_device, locked
from mmda.errors import UserError
from mmda.pseudo_labeling.data import LabellingData
from mmda.pseudo_labeling.labeller import LabellerSettings
from mmda.utils.progress import print_status
from mmda.workflows import label
from mmda.workflows.tiling import describe_scale, validate_sizes
from mmda.workflows.video import extract_frames


def generate_pseudo_labels(
    source: Data,
    target: Data,
    output_directory: PathLike,
    *,
    format: str = 'coco',
    classes: Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    vit: PathLike = 'auto',
    iters: int = 2000,
    size: int = 1333,
    tile_size: int | None = None,
    seed: int = 0,
    work_dir: PathLike | None = None,
    verbose: bool = False,
) -> label.PseudoLabelResult:
    """Train a labeller on ``source``, and write its boxes on ``target`` as a dataset.

    Args:
        source: Labelled images.
        target: The images or videos to label.
        output_directory: A new or empty directory for the dataset.
        format: ``'coco'``, ``'yolo'`` or ``'voc'``.
        classes: The classes to keep, after renaming.
        rename: Maps class names of the source to new ones.
        vit: A name of timm's, or a directory; by default DINOv2.
        iters: The number of the labeller's training steps.
        size: The maximum length of the longer side of its input, in pixels.
        tile_size: As for ``adapt_detector``.
        seed: The random seed.
        work_dir: A directory that keeps the labeller, so that a later call repeats only the stages
            whose inputs changed. By default a temporary directory is used.
        verbose: Print the stages and their progress.

    Raises:
        UserError: If an argument, the data or the ViT cannot be used.
    """
    for flag, value, minimum in (('--iters', iters, 1), ('--seed', seed, 0)):
        if value < minimum:
            raise UserError(f'{flag} {value}: use {minimum} or more.')
    validate_sizes(size, tile_size)
    with enter_workflow(verbose, 'The labeller'), ExitStack() as stack:
        print_status(f'1/{label.NUM_STAGES} Reading the data')
        class_names = to_class_names(classes) if classes else None
        source_set = to_data_argument(source).read_labels('train', class_names, dict(rename or {}))
        writer = open_writer(format, Path(output_directory), source_set.classes)
        directory = Path(
            absolute_path(work_dir or stack.enter_context(tempfile.TemporaryDirectory()))
        )
        if directory.is_relative_to(absolute_path(output_directory)):
            raise UserError(f'--work-dir {work_dir} is inside --out. Use separate directories.')
        stack.enter_context(locked(directory))
        manifest = label.open_label_manifest(directory)
        target_argument = to_data_argument(target)
        target_set = extract_frames(target_argument, directory).read_images()
        frames = label.name_target_images(target_argument, target_set)
        writer.validate_inputs([*target_argument.paths, *source_set.paths])
        print_status(source_set.describe('Source'), target_set.describe('Target'))
        print_status(f'Device: {describe_device()}')
        data = LabellingData.from_records(source_set.classes, target_set.images, source_set.images)
        scale, tiling = label.choose_labeller_input(source_set, size, tile_size)
        for note in describe_scale(source_set.images, target_set.images, scale, tiling):
            print_status(note)
        settings = LabellerSettings(resolve_vit(vit), iters, scale, tiling=tiling)
        result = label.run_label_stages(manifest, data, settings, seed, writer, frames)
    return replace(result, skipped=[*target_set.unreadable, *result.skipped])
