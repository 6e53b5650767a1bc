"""Iteration over images, directory trees and videos."""

import math
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmda.datasets.images import IMAGE_SUFFIXES, read_image
from mmda.datasets.names import get_frame_name, name_files
from mmda.datasets.paths import absolute_path, list_files, other_files
from mmda.datasets.video import VIDEO_SUFFIXES, VideoReader, import_av
from mmda.errors import UserError


class Frame(NamedTuple):
    """An image or a video's frame.

    Attributes:
        name: A relative path, such as ``cam1/a.jpg`` or ``clip_000120.jpg``.
        pixels: Upright BGR, uint8 [H, W, 3]; None if the file was not decoded.
        path: The image's file; None for a frame that was decoded from a video.
        video: The video's file. This and the following fields are None for an image.
        frame_index: The frame's index in the video, from 0.
        timestamp: Seconds from the video's first frame.
    """

    name: str
    pixels: np.ndarray | None
    path: str | None = None
    video: str | None = None
    frame_index: int | None = None
    timestamp: float | None = None

    @classmethod
    def from_path(cls, path: str | Path, name: str | None = None) -> 'Frame':
        return cls(name or os.path.basename(path), None, str(path))


def is_video(path: str | Path) -> bool:
    return str(path).lower().endswith(VIDEO_SUFFIXES) and not os.path.isdir(path)


class Frames:
    """The images and video frames at ``paths``, decoded lazily. A damaged one is named and skipped.

    Args:
        every: The stride over a video's frames.

    Attributes:
        names: The relative name of each file.
        videos: The reader of each video that can be opened.
        skipped: A message for each file that was skipped, entirely or in part.
    """

    def __init__(self, paths: str | Path | Sequence[str | Path], every: int = 1) -> None:
        if every < 1:
            raise UserError(f'every={every}: use 1 or more.')
        self.every = every
        self.skipped: list[str] = []
        self.videos: dict[str, VideoReader] = {}
        inputs = dict.fromkeys(
            map(absolute_path, [paths] if isinstance(paths, str | Path) else paths)
        )
        self.names = name_files({path: _list_inputs(path) for path in inputs})
        for file in list(filter(is_video, self.names)):
            import_av()  # A missing package is an error, and no reason to skip the file.
            try:
                self.videos[file] = VideoReader(file)
            except UserError as error:
                if len(self.names) == 1:
                    raise
                self._report_skipped(str(error))
                del self.names[file]

    @property
    def is_single_video(self) -> bool:
        return len(self.names) == len(self.videos) == 1

    def __len__(self) -> int:
        """Return the number of frames, provided that none is damaged."""
        counts = [math.ceil(video.frame_count / self.every) for video in self.videos.values()]
        return len(self.names) - len(self.videos) + sum(counts)

    def __iter__(self) -> Iterator[Frame]:
        is_empty = True
        for file, name in self.names.items():
            read = self._read_video if file in self.videos else self._read_image
            for frame in read(file, name):
                is_empty = False
                yield frame
        if is_empty:
            raise UserError('\n'.join(['No image or frame can be read.', *self.skipped[-1:]]))

    def _read_image(self, file: str, name: str) -> Iterator[Frame]:
        try:
            pixels = read_image(file)
        except UserError as error:
            self._report_skipped(str(error))
        else:
            yield Frame(name, pixels, file)

    def _read_video(self, file: str, name: str) -> Iterator[Frame]:
        video, prefix = self.videos[file], os.path.splitext(name)[0]
        for frame_index, timestamp, pixels in video.read_frames(self.every):
            frame_name = get_frame_name(prefix, frame_index)
            yield Frame(frame_name, pixels, None, file, frame_index, timestamp)
        if video.damage:
            self._report_skipped(f'{file}: {video.damage}.')

    def _report_skipped(self, message: str) -> None:
        self.skipped.append(message)
        print(f'Skipped: {message}', file=sys.stderr)


def _list_inputs(path: str) -> list[str]:
    """Return the images and videos at ``path``, and report other files on stderr."""
    if not os.path.exists(path):
        raise UserError(f'{path}: no such file or directory.')
    files = list_files(path) if os.path.isdir(path) else [path]
    suffixes = IMAGE_SUFFIXES + VIDEO_SUFFIXES
    if not (inputs := [file for file in files if file.lower().endswith(suffixes)]):
        raise UserError(f'{path}: holds no image or video ({", ".join(suffixes)}).')
    for line in other_files(files, path, suffixes):
        print(line, file=sys.stderr)
    return inputs
