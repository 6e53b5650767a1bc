"""Samples the frames of target videos into a directory of JPEG files, with an index of them."""

import json
import math
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmda.datasets.frames import Frame
from mmda.datasets.images import encode_image
from mmda.datasets.names import get_frame_name, reserve_name
from mmda.datasets.video import VideoReader, import_av
from mmda.errors import UserError
from mmda.utils.atomic import write_text_atomic
from mmda.utils.hashing import hash_file, hash_value

# Adjacent frames add little information, and each costs the labeller's time.
FRAMES_PER_SECOND, MAX_FRAME_COUNT = 5, 2000
_INDEX = '.mmda_frames.json'


def extract_videos(videos: Sequence[str], parent_directory: Path) -> Path:
    """Return a directory in ``parent_directory`` with the sampled frames of ``videos``.

    The directory is named by the videos' contents, so they are decoded only once. A damaged video
    is named on stderr, and contributes the frames that can be decoded, if any.
    """
    from filelock import FileLock  # slow to import, and needed only for videos

    import_av()
    directory = _get_frame_directory(videos, parent_directory)
    if is_frame_directory(directory):
        return directory
    parent_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(parent_directory / '.lock'):  # One rank extracts, and the others wait.
        if not is_frame_directory(directory):
            staging_directory = directory.with_suffix('.partial')
            shutil.rmtree(staging_directory, ignore_errors=True)
            staging_directory.mkdir()
            _write_frames(videos, staging_directory)
            staging_directory.rename(directory)
    return directory


def adopt_frames(directory: Path, videos: Sequence[str]) -> None:
    """Make ``extract_videos`` return the frames that work dir format 2 has in ``directory``."""
    index: dict[str, list] = {hash_file(video): [] for video in videos}
    write_text_atomic(directory / _INDEX, json.dumps(index))
    directory.rename(_get_frame_directory(videos, directory.parent))


def _get_frame_directory(videos: Sequence[str], parent_directory: Path) -> Path:
    return parent_directory / hash_value([hash_file(video) for video in videos])


def is_frame_directory(path: str | Path) -> bool:
    """Whether ``extract_videos`` has written ``path``."""
    return Path(path, _INDEX).is_file()


def omit_extracted_videos(videos: Sequence[str], paths: Sequence[str | Path]) -> list[str]:
    """Return those of ``videos`` whose frames are in none of the directories ``paths``."""
    hashes = {key for path in filter(is_frame_directory, paths) for key in _read_index(path)}
    return [video for video in videos if hash_file(video) not in hashes]


def list_extracted_frames(directory: str | Path, videos: Sequence[str]) -> dict[str, Frame]:
    """Return the frames that ``extract_videos`` took from ``videos``, by their JPEG file."""
    index, frames = _read_index(directory), {}
    for video in videos:
        for name, frame_index, timestamp in index[hash_file(video)]:
            path = os.path.join(directory, name)
            frames[path] = Frame(name, None, path, video, frame_index, timestamp)
    return frames


def _read_index(directory: str | Path) -> dict[str, list[Any]]:
    """Return rows of (file name, frame_index, timestamp), by the hash of their video."""
    return json.loads(Path(directory, _INDEX).read_bytes())


def _write_frames(videos: Sequence[str], directory: Path) -> None:
    index: dict[str, list[Any]] = {}
    readers = []
    for video in videos:
        if hash_file(video) not in index:  # A second copy would add only duplicates.
            index[hash_file(video)] = []
            try:
                readers.append(VideoReader(video))
            except UserError as error:
                print(f'Skipped: {error}', file=sys.stderr)
    min_stride = sum(reader.frame_count for reader in readers) / MAX_FRAME_COUNT
    used_stems: set[str] = set()
    for reader in readers:
        prefix = Path(reserve_name(os.path.basename(reader.path), used_stems)).stem
        for frame in reader.read_frames(*_choose_sampling(reader, min_stride)):
            name = get_frame_name(prefix, frame.frame_index)
            (directory / name).write_bytes(encode_image(frame.pixels, '.jpg'))
            index[hash_file(reader.path)].append((name, frame.frame_index, frame.timestamp))
        if reader.damage:
            print(f'Skipped: {reader.path}: {reader.damage}.', file=sys.stderr)
    (directory / _INDEX).write_text(json.dumps(index))


def _choose_sampling(reader: VideoReader, min_stride: float) -> tuple[int, float]:
    """Return the ``stride`` and ``interval`` of ``read_frames``."""
    if reader.constant_rate:
        stride = round(round(reader.constant_rate, 1) / FRAMES_PER_SECOND)
        return max(stride, math.ceil(min_stride)), 0.0
    if min_stride <= 1:
        return 1, 1 / FRAMES_PER_SECOND
    return 1, max(1 / FRAMES_PER_SECOND, reader.duration * min_stride / reader.frame_count)
