"""Relative names for input files and video frames, whose stems are unique."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

# On a video task, CVAT takes the frame index from what follows `frame_` in an image's name.
CVAT_FRAME_PREFIX = 'frame'


def get_frame_name(prefix: str, frame_index: int) -> str:
    return f'{prefix}_{frame_index:06}.jpg'


def reserve_name(name: str, used_stems: set[str]) -> str:
    """Return ``name``, numbered if its stem is in ``used_stems``, and add the result's stem.

    Label files are paired with images by stem, and some file systems ignore case.
    """
    stem, suffix = os.path.splitext(name)
    unique_stem, number = stem, 1
    while unique_stem.lower() in used_stems:
        number += 1
        unique_stem = f'{stem}_{number}'
    used_stems.add(unique_stem.lower())
    return unique_stem + suffix


def name_files(files_by_input: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Return a relative name for each file of the absolute input paths.

    The name is relative to a single input directory, and otherwise to the parent of the file's
    input. If such names collide, all are relative to the common ancestor of the inputs.
    """
    roots: dict[str, str] = {}
    for path, files in files_by_input.items():
        is_single_directory = len(files_by_input) == 1 and os.path.isdir(path)
        for file in files:
            roots.setdefault(file, path if is_single_directory else os.path.dirname(path))
    stems = {
        os.path.splitext(os.path.relpath(file, root))[0].lower() for file, root in roots.items()
    }
    if len(stems) < len(roots):
        roots = dict.fromkeys(roots, os.path.commonpath(list(set(roots.values()))))
    used_stems: set[str] = set()
    return {
        file: reserve_name(Path(os.path.relpath(file, root)).as_posix(), used_stems)
        for file, root in roots.items()
    }
