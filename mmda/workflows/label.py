"""``mmda label``: the labeller's boxes on the target, as a dataset for any trainer."""

import os
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mmengine.device import get_device

from mmda.datasets import DataArgument
from mmda.datasets.frame_extraction import list_extracted_frames
from mmda.datasets.frames import Frame
from mmda.datasets.names import CVAT_FRAME_PREFIX, get_frame_name, name_files
from mmda.datasets.records import ImageRecord, ImageSet
from mmda.datasets.tiling import Tiling
from mmda.datasets.writers import Writer
from mmda.errors import UserError
from mmda.pseudo_labeling.data import LabellingData
from mmda.pseudo_labeling.labeller import MAX_CPU_SIDE, LabellerSettings
from mmda.workflows.labelling import LABELLER, PSEUDO_LABELS, LabellingJob
from mmda.workflows.stages import Manifest, Stage, run_stages
from mmda.workflows.tiling import choose_input, compute_median_size
from mmda.workflows.video import list_target_videos

NUM_STAGES = 4


@dataclass(frozen=True)
class PseudoLabelResult:
    """The result of ``generate_pseudo_labels``.

    Attributes:
        output_directory: The dataset.
        box_counts: The number of pseudo-labels of each class.
        thresholds: The score threshold of each class.
        labeller_ap50: The labeller's AP50 on the source: on ``holdout_size`` held-out images or,
            if that is 0, on training images.
        skipped: The target images that were not labelled, because they cannot be read.
        warning: Why the pseudo-labels should not be trained on, or None.
    """

    output_directory: Path
    image_count: int
    box_counts: dict[str, int]
    thresholds: dict[str, float]
    labeller_ap50: float
    holdout_size: int
    skipped: list[str]
    warning: str | None


def open_label_manifest(work_dir: Path) -> Manifest:
    """Return the work dir's manifest. Raise UserError if another command has used it."""
    manifest = Manifest(work_dir)
    if manifest.contents.get('workflow') != 'label':
        for name in (manifest.path.name, LABELLER, PSEUDO_LABELS):
            if (work_dir / name).exists():
                raise UserError(
                    f'{work_dir} holds the {name} of another run. Use a new --work-dir.'
                )
        manifest.update(workflow='label')
    return manifest


def choose_labeller_input(
    source: ImageSet, max_side: int, tile_size: int | None
) -> tuple[tuple[int, int], Tiling | None]:
    """Return the labeller's input size, with a longer side of at most ``max_side``, and tiling."""
    if get_device() == 'cpu':
        max_side = min(max_side, MAX_CPU_SIDE)
    whole_image_side = min(compute_median_size(source.images)[0], max_side)
    tile_input_side = min(tile_size or max_side, max_side)
    return choose_input([source.images], whole_image_side, tile_input_side, tile_size)


def name_target_images(target: DataArgument, target_set: ImageSet) -> dict[str, Frame]:
    """Return the output name and the origin of each image of ``target_set``, by its path.

    ``target_set`` was read from ``target`` after ``extract_frames``.
    """
    frames = {}
    if videos := list_target_videos(target):
        frames = list_extracted_frames(target_set.paths[-1], videos)
    image_paths = [image.path for image in target_set.images if image.path not in frames]
    sources = [*image_paths, *videos]
    names = name_files({os.path.commonpath(list(map(os.path.dirname, sources))): sources})
    named_frames = {path: Frame.from_path(path, names[path]) for path in image_paths}
    for path, frame in frames.items():
        prefix = os.path.splitext(names[str(frame.video)])[0]
        if len(sources) == 1:
            prefix = CVAT_FRAME_PREFIX
        named_frames[path] = frame._replace(name=get_frame_name(prefix, frame.frame_index or 0))
    return named_frames


def run_label_stages(
    manifest: Manifest,
    data: LabellingData,
    settings: LabellerSettings,
    seed: int,
    writer: Writer,
    frames: Mapping[str, Frame],
) -> PseudoLabelResult:
    """Run the stages that follow reading the data, and write the dataset with ``writer``.

    ``frames`` is the result of ``name_target_images``.
    """
    job = LabellingJob(manifest, data, settings, seed)
    images: list[ImageRecord] = []
    write_stage = Stage(
        'write',
        'Writing the dataset',
        lambda: images.extend(_write_dataset(job.read_labels(), frames, writer)),
    )
    run_stages(manifest, [*job.get_stages(), write_stage], num_done=1)
    scores = job.read_scores()
    counts = Counter(box.name for image in images for box in image.boxes if not box.ignore)
    labelled_paths = {image.path for image in images}
    return PseudoLabelResult(
        output_directory=writer.output_directory,
        image_count=len(images),
        box_counts={name: counts[name] for name in data.classes},
        thresholds=scores['thresholds'],
        labeller_ap50=scores['labeller'],
        holdout_size=scores['held_out_images'],
        skipped=[image.path for image in data.target if image.path not in labelled_paths],
        warning=job.get_unusable_reason(),
    )


def _write_dataset(
    images: list[ImageRecord], frames: Mapping[str, Frame], writer: Writer
) -> list[ImageRecord]:
    """Write the pseudo-labels and ignore regions, and return the images that could be read."""
    written_images = []
    with writer:
        for image in images:
            try:
                writer.add(
                    frames[image.path],
                    [box.xyxy for box in image.boxes],
                    [writer.classes.index(str(box.name)) for box in image.boxes],
                    [1.0 if box.score is None else box.score for box in image.boxes],
                    [box.ignore for box in image.boxes],
                )
            except UserError as error:
                print(f'Skipped: {error}', file=sys.stderr)
            else:
                written_images.append(image)
    return written_images
