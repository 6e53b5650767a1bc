"""The images from which pseudo-labels are generated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mmda.datasets.agreement import declared_names
from mmda.datasets.records import ImageRecord
from mmda.datasets.single_domain import get_image_records
from mmda.pseudo_labeling.holdout import MAX_HOLDOUT_SIZE, sample_uniformly, split_holdout

# The fraction of the labeller's training images that are labelled target images.
LABELLED_FRACTION = 0.2


@dataclass(frozen=True)
class LabellingData:
    """The inputs of pseudo-labelling. Without ground truth, all lists but ``target`` are empty.

    Attributes:
        reference: The source or, without one, the labelled target images. Their box counts set the
            thresholds.
        training: The labeller's training set, in which labelled target images are repeated.
        scored: The images on which models are scored: the holdout of ``reference``, or training
            images if ``has_holdout`` is False because too few have boxes.
    """

    classes: tuple[str, ...]
    reference: list[ImageRecord]
    training: list[ImageRecord]
    scored: list[ImageRecord]
    has_holdout: bool
    target: list[ImageRecord]

    @classmethod
    def from_records(
        cls,
        classes: Sequence[str],
        target: list[ImageRecord],
        source: list[ImageRecord],
        labelled: Sequence[ImageRecord] = (),
        ground_truth: Sequence[ImageRecord] | None = None,
    ) -> 'LabellingData':
        """Split the images. ``ground_truth`` is ``reference`` without a model's extra labels."""
        reference = source or list(labelled)
        training, holdout = split_holdout(reference)
        if source and labelled:
            ratio = LABELLED_FRACTION / (1 - LABELLED_FRACTION)
            training += list(labelled) * max(1, round(ratio * len(training) / len(labelled)))
        candidates = [
            image
            for image in ground_truth or reference
            if not all(box.ignore for box in image.boxes)
        ]
        holdout_paths = {image.path for image in holdout}
        holdout = [image for image in candidates if image.path in holdout_paths]
        scored = holdout or sample_uniformly(candidates, MAX_HOLDOUT_SIZE)
        return cls(tuple(classes), reference, training, scored, bool(holdout), target)

    @classmethod
    def from_dataset(cls, dataset: Any) -> 'LabellingData':
        """Collect the images of a ``DualDomainDataset``."""
        classes = declared_names(dataset)
        return cls.from_records(
            classes,
            target=get_image_records(dataset.target, classes),
            source=get_image_records(dataset.source, classes),
            labelled=get_image_records(dataset.labelled, classes),
            ground_truth=get_image_records(
                dataset.source or dataset.labelled, classes, with_extra_labels=False
            ),
        )
