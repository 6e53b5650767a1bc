"""One image's detections, with their class names and the means to draw and convert them."""

import io
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from mmda.datasets.images import read_image
from mmda.deploy.visualization import draw_boxes
from mmda.evaluation.boxes import Detections


@dataclass
class Prediction(Detections):
    """``Detections`` that know their image.

    Attributes:
        classes: The names of all the model's outputs.
        name: The file's path, or a video frame's name such as ``clip_000120.jpg``; None for pixels.
        image: The file's path, BGR pixels [H, W, 3], or a video frame as JPEG bytes.
        timestamp: A video frame's time in seconds from the first frame.
    """

    classes: tuple[str, ...] = field(repr=False)
    name: str | None
    image: str | np.ndarray | bytes = field(repr=False)
    timestamp: float | None = None

    def __getitem__(self, rows: Any) -> 'Prediction':
        columns = self.boxes[rows], self.scores[rows], self.labels[rows]
        return Prediction(*columns, self.classes, self.name, self.image, self.timestamp)

    @property
    def class_names(self) -> list[str]:
        """The class name of each detection."""
        return [self.classes[label] for label in self.labels]

    def plot(self) -> Image.Image:
        """Return the image with the boxes, class names and scores drawn on it."""
        if isinstance(self.image, bytes):
            rgb = np.asarray(Image.open(io.BytesIO(self.image)))
        else:
            rgb = (read_image(self.image) if isinstance(self.image, str) else self.image)[..., ::-1]
        return Image.fromarray(draw_boxes(rgb, self, self.classes))

    def to_supervision(self) -> Any:
        """Return the detections as ``supervision.Detections``. That package must be installed."""
        import supervision

        names: dict = dict(class_name=np.array(self.class_names, str))
        return supervision.Detections(self.boxes, None, self.scores, self.labels, data=names)
