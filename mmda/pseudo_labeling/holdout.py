"""The split of labelled images into a training set and a holdout."""

from collections.abc import Sequence

from mmda.datasets.records import ImageRecord

HOLDOUT_DIVISOR = 10
MAX_HOLDOUT_SIZE = 200


def sample_uniformly(images: Sequence[ImageRecord], max_count: int) -> list[ImageRecord]:
    """Return at most ``max_count`` images at a constant stride, to avoid adjacent video frames."""
    count = min(max_count, len(images))
    return [images[index * len(images) // count] for index in range(count)]


def split_holdout(images: Sequence[ImageRecord]) -> tuple[list[ImageRecord], list[ImageRecord]]:
    """Split ``images`` into a training set and a holdout of at most a tenth.

    An image stays in the training set if it has a class that the training set would otherwise lack.
    """
    sample = sample_uniformly(images, min(len(images) // HOLDOUT_DIVISOR, MAX_HOLDOUT_SIZE))
    # `mmda adapt` lists the holdout in a text file.
    candidate_paths = {image.path for image in sample if image.path.isprintable()}
    training_classes: set[str | None] = set()
    for image in images:
        if image.path not in candidate_paths:
            training_classes |= _get_class_names(image)
    training, holdout = [], []
    for image in images:
        if image.path in candidate_paths and _get_class_names(image) <= training_classes:
            holdout.append(image)
        else:
            training.append(image)
    return training, holdout


def _get_class_names(image: ImageRecord) -> set[str | None]:
    return {box.name for box in image.boxes if not box.ignore}
