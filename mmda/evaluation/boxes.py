"""One image's detections and true boxes, as arrays in the pixels of the original image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mmdet.structures.bbox import get_box_tensor
from numpy.typing import ArrayLike

from mmda.datasets.records import ImageRecord

EVERY_CLASS = -1


@dataclass
class Detections:
    """``boxes`` [N, 4] as (x1, y1, x2, y2), ``scores`` [N] and ``labels`` [N]."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, instances: Any) -> 'Detections':
        """Of MMDetection's ``pred_instances``, or its dict."""
        boxes, scores = get_box_tensor(instances['bboxes']), instances['scores']
        columns = boxes.float(), scores.float(), instances['labels'].long()
        return cls(*(column.cpu().numpy() for column in columns))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Any) -> 'Detections':
        return Detections(self.boxes[rows], self.scores[rows], self.labels[rows])

    def above(self, thresholds: ArrayLike) -> 'Detections':
        """Those that reach one threshold, or their class's among ``thresholds`` [K]."""
        least = np.asarray(thresholds, np.float32)
        return self[self.scores >= (least[self.labels] if least.ndim else least)]


@dataclass
class Truth:
    """``boxes`` [N, 4], ``labels`` [N], and which are ``ignored`` [N].

    An ignored box is a crowd of its class, or of ``EVERY_CLASS``.
    """

    boxes: np.ndarray
    labels: np.ndarray
    ignored: np.ndarray

    @classmethod
    def of(cls, image: ImageRecord, classes: Sequence[str]) -> 'Truth':
        """Classes are matched by name, and boxes of other names are left out."""
        labels: dict[str | None, int] = {name: label for label, name in enumerate(classes)}
        labels[None] = EVERY_CLASS
        boxes = [box for box in image.boxes if box.name in labels]
        return cls(
            np.array([box.xyxy for box in boxes], np.float32).reshape(-1, 4),
            np.array([labels[box.name] for box in boxes], int),
            np.array([box.ignore or box.name is None for box in boxes], bool),
        )

    def of_class(self, label: int) -> tuple[np.ndarray, np.ndarray]:
        """The boxes that count, and those that are ignored."""
        own = (self.labels == label) | (self.labels == EVERY_CLASS)
        return self.boxes[own & ~self.ignored], self.boxes[own & self.ignored]
