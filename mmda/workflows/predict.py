"""Writes a model's boxes on images and videos as a dataset, and draws them."""

import os
import sys
from contextlib import closing
from pathlib import Path

import numpy as np

from mmda.datasets.frames import Frame, Frames
from mmda.datasets.images import encode_image
from mmda.datasets.names import CVAT_FRAME_PREFIX, get_frame_name
from mmda.datasets.records import MIN_BOX_SIDE
from mmda.datasets.video import VideoWriter
from mmda.datasets.writers import open_writer
from mmda.deploy.predictor import Predictor
from mmda.deploy.visualization import draw_boxes
from mmda.engine.output_classes import get_trained_classes
from mmda.errors import UserError

DRAWN, VIDEO = 'drawn', 'video.mp4'


class _VisualizationWriter:
    """Writes an image for each image of ``frames``, and a video for each video."""

    def __init__(self, directory: Path, frames: Frames) -> None:
        self._directory, self._frames = directory, frames
        self._video: str | None = None
        self._video_writer: VideoWriter | None = None

    def add(self, frame: Frame, rgb: np.ndarray) -> None:
        if frame.video != self._video:
            self.finish_video()
        if frame.video is None:
            path = self._directory / frame.name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(encode_image(rgb[..., ::-1], path.suffix))
            return
        if self._video_writer is None:
            name = os.path.splitext(self._frames.names[frame.video])[0] + '.mp4'
            path = self._directory / (VIDEO if self._frames.is_single_video else name)
            aspect_ratio = self._frames.videos[frame.video].pixel_aspect_ratio
            self._video, self._video_writer = frame.video, VideoWriter(path, aspect_ratio)
        self._video_writer.write_frame(rgb, frame.timestamp or 0.0)

    def finish_video(self) -> None:
        if self._video and self._video_writer:
            self._video_writer.finish(self._frames.videos[self._video].duration)
        self._video = self._video_writer = None

    def close(self) -> None:
        if self._video_writer:
            self._video_writer.close()


def predict(
    predictor: Predictor,
    frames: Frames,
    output_directory: Path,
    format: str = 'coco',
    draw: bool = False,
    save_images: bool = True,
) -> tuple[int, dict[str, int]]:
    """Write the dataset, and return its image count and each class's box count."""
    classes = list(get_trained_classes(predictor.classes))
    box_counts = np.zeros(len(classes), int)
    writer = open_writer(format, output_directory, classes, save_images)
    writer.validate_inputs(list(frames.names))
    visualizations = _VisualizationWriter(writer.staging_directory / DRAWN, frames)
    with writer, closing(visualizations):
        for frame, detections in predictor.detect(frames, 'Detecting'):
            detections = detections.above(predictor.thresholds)
            # A pipeline that pads lets boxes reach beyond the image, or lie wholly outside it.
            pixels = np.asarray(frame.pixels)
            boxes = detections.boxes = detections.boxes.clip(0, pixels.shape[1::-1] * 2)
            has_area = (boxes[:, 2:] - boxes[:, :2] >= MIN_BOX_SIDE).all(1)
            detections = detections[has_area & (detections.labels < len(classes))]
            if frames.is_single_video and frame.frame_index is not None:
                frame = frame._replace(name=get_frame_name(CVAT_FRAME_PREFIX, frame.frame_index))
            try:
                writer.add(frame, detections.boxes, detections.labels, detections.scores)
            except UserError as error:
                print(f'Skipped: {error}', file=sys.stderr)
                continue
            box_counts += np.bincount(detections.labels, minlength=len(classes))
            if draw:
                visualizations.add(frame, draw_boxes(pixels[..., ::-1], detections, classes))
        visualizations.finish_video()
        if not writer.image_count:
            raise UserError('Every image was skipped, for the causes above.')
    return writer.image_count, dict(zip(classes, box_counts.tolist(), strict=True))
