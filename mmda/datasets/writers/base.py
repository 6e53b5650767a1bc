"""What every format's writer shares: file names, images, and boxes that can be read back."""

import csv
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np

from mmda.datasets.frames import Frame
from mmda.datasets.images import encode_image, has_orientation_metadata, image_size, read_image
from mmda.datasets.names import get_frame_name, reserve_name
from mmda.datasets.paths import is_below
from mmda.datasets.records import MIN_BOX_SIDE, Box, ImageRecord
from mmda.datasets.writers.staging import StagingDirectory
from mmda.errors import UserError

ORIGINS = 'origins.csv'
# Control characters, backslashes and undecodable bytes do not survive in a label file.
_UNSAFE_CHARACTERS = re.compile(r'[\x00-\x1f\\\ud800-\udfff]')


class Writer:
    """Streams a dataset into ``output_directory``, where it appears only once it is complete.

    Args:
        save_images: Write the images as well as their labels.

    Attributes:
        staging_directory: Where the dataset is meanwhile. Other files put there move with it.
    """

    image_directory: str

    def __init__(
        self, output_directory: Path, classes: Sequence[str], save_images: bool = True
    ) -> None:
        self.output_directory, self.classes = output_directory.expanduser(), list(map(str, classes))
        self.image_count = 0
        self._save_images = save_images
        self._staging = StagingDirectory(self.output_directory)
        self.staging_directory = self._staging.path
        self._image_stems: set[str] = set()
        # A video's frames are too many to remember, so only the prefix of their names is reserved.
        self._video_prefixes: dict[str, str] = {}
        self._used_prefixes: set[str] = set()
        self._streams = ExitStack()

    def validate_inputs(self, paths: Sequence[str]) -> None:
        """Raise UserError if one of ``paths`` is in the staging directory, which is cleared."""
        for path in paths:
            if is_below(os.path.realpath(path), os.path.realpath(self.staging_directory)):
                raise UserError(f'{path}: is inside the output directory. Choose another.')

    def __enter__(self) -> 'Writer':
        self._staging.create()
        try:
            if self._save_images:
                (self.staging_directory / self.image_directory).mkdir(parents=True)
            self._origins = csv.writer(self._streams.enter_context(self._create_file(ORIGINS)))
            self._origins.writerow(('file_name', 'source', 'frame_index', 'timestamp'))
            self._start()
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return self

    def add(
        self, frame: Frame, boxes: Any, labels: Any, scores: Any = None, ignored: Any = None
    ) -> str:
        """Write an image and its labels, and return its name in the dataset.

        Args:
            boxes: [N, 4] x1, y1, x2, y2 in pixels. They are clipped to the image, and dropped if
                that leaves a pixel or less.
            labels: [N] indices of `classes`.
            scores: [N], for the formats that store them.
            ignored: [N] marks the ignore regions, for the formats that store them.

        Raises:
            UserError: If the image's file cannot be read. Nothing has been written in that case.
        """
        if frame.pixels is None:
            width, height = image_size(str(frame.path))
        else:
            height, width = frame.pixels.shape[:2]
        corners = np.asarray(boxes, float).reshape(-1, 4).clip(0, [width, height] * 2).round(2)
        scores = [None] * len(corners) if scores is None else [round(float(s), 4) for s in scores]
        ignored = [False] * len(corners) if ignored is None else ignored
        valid_boxes = tuple(
            Box(self.classes[int(label)], tuple(box.tolist()), bool(ignore), score=score)
            for box, label, score, ignore in zip(corners, labels, scores, ignored, strict=True)
            if (box[2:] - box[:2]).min() >= MIN_BOX_SIDE
        )
        name = self._reserve_name(frame)
        if self._save_images:
            content = _get_image_bytes(frame, name)
            path = self.staging_directory / self.image_directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open('xb') as file:
                file.write(content)
        self._write(ImageRecord(name, width, height, valid_boxes), frame)
        source = frame.video or frame.path
        self._origins.writerow((name, source, frame.frame_index, frame.timestamp))
        self.image_count += 1
        return name

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        try:
            with self._streams:
                if error is None:
                    self._finish()
            if error is None:
                self._staging.publish()
        except OSError as write_error:
            error = error or write_error
        finally:
            self._staging.remove()
        if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
            raise UserError(
                f'{self.output_directory}: was not written ({error.strerror or error}). Check the '
                'free disk space and the permissions, then repeat the command.'
            ) from None

    def _reserve_name(self, frame: Frame) -> str:
        path = PurePosixPath(_UNSAFE_CHARACTERS.sub('_', frame.name))
        if path.is_absolute() or '..' in path.parts:
            path = PurePosixPath(path.name)
        name = self._convert_name(path)
        prefix, _, number = os.path.splitext(name)[0].rpartition('_')
        if frame.video is not None and frame.frame_index is not None:
            if frame.video not in self._video_prefixes:
                unique_name = reserve_name(f'{prefix}.jpg', self._used_prefixes)
                self._video_prefixes[frame.video] = unique_name.removesuffix('.jpg')
            name = get_frame_name(self._video_prefixes[frame.video], frame.frame_index)
            if name.removesuffix('.jpg').lower() not in self._image_stems:
                return name
        elif number.isdecimal() and prefix.lower() in self._used_prefixes:
            self._image_stems.add(f'{prefix}_{number}'.lower())  # A frame may have this name.
        return reserve_name(name, self._image_stems)

    def _convert_name(self, path: PurePosixPath) -> str:
        """Return the name that the format's tools accept for the image at a relative ``path``."""
        return str(path)

    def _start(self) -> None:
        raise NotImplementedError

    def _write(self, image: ImageRecord, frame: Frame) -> None:
        """Write the labels of an image whose ``path`` is relative to ``image_directory``."""
        raise NotImplementedError

    def _finish(self) -> None:
        pass

    def _create_file(self, name: str | PurePosixPath) -> IO[str]:
        path = self.staging_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return open(path, 'x', encoding='utf-8', errors='backslashreplace', newline='\n')


def _get_image_bytes(frame: Frame, name: str) -> bytes:
    """Return the frame's file, or its upright pixels encoded in the format of ``name``."""
    suffix = os.path.splitext(name)[1].lower()
    # Tools differ in which orientation metadata they apply, so such an image is stored upright.
    if (
        frame.path
        and frame.path.lower().endswith(suffix)
        and not has_orientation_metadata(frame.path)
    ):
        return Path(frame.path).read_bytes()
    pixels = read_image(str(frame.path)) if frame.pixels is None else frame.pixels
    return encode_image(pixels, suffix)
