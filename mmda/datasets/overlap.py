"""Finding images that two sets share, by their content and under whatever names."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from PIL import Image

from mmda.datasets.images import open_image, read_image
from mmda.datasets.records import Problem
from mmda.errors import UserError

_DECODE_ALL_BYTES = 150 * 10**6  # of larger sets, only images with like names are decoded
_NEAREST = 3  # a fixed camera's frames all have like thumbnails
# In grey levels, for the mean of any 4 x 4 pixels. An object that moved by a pixel gives more.
_ENCODING_ERROR = 10
# Frames of one video are saved alike, and may differ by no more than the sensor's noise.
_SAME_ENCODING_ERROR = 1


def refuse_scoring_trained(
    trained: Iterable[str], scored: Iterable[str], trained_name: str, scored_name: str
) -> None:
    """Refuse if an image that is to be scored trains with its labels, or a copy of it does."""
    trained, scored = _files(trained), _files(scored)
    twins = _same_bytes(scored, trained)
    twins |= _same_picture([path for path in scored if path not in twins], trained)
    if twins:
        path, twin = min(twins.items())
        example = path if path == twin else f'{path}, a copy of {twin}'
        raise UserError(
            f'{len(twins):,} of the {len(scored):,} images of {scored_name} are also in '
            f'{trained_name}, such as {example}.\nA score on images whose labels train says '
            'nothing. Keep each image in one of the two, or name their splits.'
        )


def find_overlap(target: Iterable[str], other: Iterable[str], other_name: str) -> list[Problem]:
    """A note, with the count, if unlabelled target files have the bytes of another set's."""
    target = _files(target)
    if not (shared := _same_bytes(target, _files(other))):
        return []
    text = (
        f'{len(shared):,} of {len(target):,} target images are also in {other_name}, '
        f'such as {min(shared)}. As target images they train without labels.'
    )
    return [Problem('shared images', text)]


def _files(paths: Iterable[str]) -> list[str]:
    return sorted(filter(os.path.isfile, set(paths)))


def _same_bytes(paths: list[str], others: list[str]) -> dict[str, str]:
    """Only files of equal size are opened, and only those of equal middles are read through."""
    sizes = set(map(os.path.getsize, paths)) & set(map(os.path.getsize, others))
    by_middle = defaultdict(list)
    for other in others:
        if os.path.getsize(other) in sizes:
            by_middle[_middle(other)].append(other)
    twins = {}
    for path in paths:
        for other in by_middle[_middle(path)] if os.path.getsize(path) in sizes else ():
            if other == path or filecmp.cmp(path, other, shallow=False):
                twins[path] = other
                break
    return twins


def _middle(path: str) -> tuple[int, int]:
    size = os.path.getsize(path)
    with open(path, 'rb') as file:
        file.seek(size // 2)
        return size, hash(file.read(16_384))


def _same_picture(paths: list[str], others: list[str]) -> dict[str, str]:
    """Copies that were resized or encoded again: thumbnails propose, and the pixels decide."""
    from scipy.spatial import cKDTree  # slow to import, and `mmda check` needs none of it

    if sum(map(os.path.getsize, paths + others)) > _DECODE_ALL_BYTES:
        names = set(map(_first_name, paths)) & set(map(_first_name, others))
        paths, others = ([p for p in each if _first_name(p) in names] for each in (paths, others))
    ours = _thumbnails(paths)
    theirs = _thumbnails(others) if ours else {}
    if not theirs:
        return {}
    others = list(theirs)
    _, nearest = cKDTree(list(theirs.values())).query(
        list(ours.values()), _NEAREST, p=np.inf, distance_upper_bound=_ENCODING_ERROR
    )
    return {
        path: others[index]
        for path, indices in zip(ours, nearest, strict=True)
        for index in indices
        if index < len(others) and _is_copy(path, others[index])
    }


def _first_name(path: str) -> str:
    """A file's name without what exports append: 'a' for ``a_jpg.rf.1f0c.jpg``."""
    return re.split(r'\.|_jpe?g|_png', os.path.basename(path).lower())[0]


def _thumbnails(paths: list[str]) -> dict[str, np.ndarray]:
    thumbnails = {}
    for path in paths:
        with suppress(UserError):  # the readers name damaged files
            thumbnails[path] = _shrunk(read_image(path, at_least=64), (8, 8)).ravel()
    return thumbnails


def _shrunk(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR), float)


def _is_copy(path: str, other: str) -> bool:
    images = read_image(path), read_image(other)
    height, width = np.maximum(np.minimum(*(image.shape[:2] for image in images)) // 4, 1)
    first, second = (_shrunk(image, (width, height)).mean(2) for image in images)
    if first.std() < _ENCODING_ERROR:  # too plain to tell from another plain image
        return False
    error = _SAME_ENCODING_ERROR if _encoding(path) == _encoding(other) else _ENCODING_ERROR
    difference = np.abs(first - second)
    return difference.max() <= error and difference.mean() <= error / 5


def _encoding(path: str) -> tuple:
    with open_image(path) as image:
        return image.size, image.format, getattr(image, 'quantization', None)
