"""Turns the videos of ``--target`` into a directory of frames in the work dir."""

from dataclasses import replace
from pathlib import Path

from mmda.datasets import DataArgument
from mmda.datasets.frame_extraction import FRAMES_PER_SECOND, extract_videos
from mmda.datasets.images import IMAGE_SUFFIXES
from mmda.datasets.paths import list_files
from mmda.datasets.readers.bare_images import list_videos, matching
from mmda.utils.progress import print_status

FRAMES = 'frames'


def list_target_videos(target: DataArgument) -> list[str]:
    videos = [video for path in target.paths for video in list_videos(Path(path), target.options)]
    return list(dict.fromkeys(videos))


def extract_frames(target: DataArgument, work_dir: Path) -> DataArgument:
    """Return ``target`` with a directory of its videos' frames in ``work_dir`` as the last path.

    Paths that contribute only videos are removed.
    """
    if not (videos := list_target_videos(target)):
        return target
    directory = extract_videos(videos, work_dir / FRAMES)
    frame_count = len(list_files(directory, IMAGE_SUFFIXES))
    print_status(
        f'Sampled {frame_count:,} video frames, at about {FRAMES_PER_SECOND} per second or fewer'
    )
    image_paths = []
    for path in map(Path, target.paths):
        has_images = matching(list_files(path, IMAGE_SUFFIXES), path, target.options.pattern)
        if has_images or not list_videos(path, target.options):
            image_paths.append(str(path))
    return replace(target, paths=(*image_paths, str(directory)))
