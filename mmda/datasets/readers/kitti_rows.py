"""Splits a KITTI row into its class name and box. The name may contain spaces and numbers."""

import math
import re
from typing import NamedTuple

_NUMBER = re.compile(r'[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)', re.IGNORECASE | re.ASCII)
# The numbers of a full row, of one without 3-D fields, and of these two with a score.
_FIELD_COUNTS = (14, 7, 15, 8)
_MIN_FIELD_COUNT = 7
_MAX_NUMBERS_IN_NAME = 3
_UNKNOWN_ALPHA = -10


class KittiRow(NamedTuple):
    """``numbers`` start with truncated, occluded, alpha, left, top, right and bottom."""

    name: str
    numbers: tuple[float, ...]

    @property
    def xyxy(self) -> tuple[float, ...]:
        return self.numbers[3:7]

    @property
    def has_valid_attributes(self) -> bool:
        truncated, occluded, alpha = self.numbers[:3]
        is_angle = abs(alpha) <= 2 * math.pi or alpha == _UNKNOWN_ALPHA
        return -1 <= truncated <= 1 and occluded in (-1, 0, 1, 2, 3) and is_angle

    @property
    def has_area(self) -> bool:
        x1, y1, x2, y2 = self.xyxy
        return x2 > x1 and y2 > y1


def parse_kitti_row(line: str) -> KittiRow:
    """Return the one plausible reading of ``line``.

    Raises:
        ValueError: If it has too few numbers, or if they do not show where the name ends.
    """
    tokens = list(re.finditer(r'\S+', line))
    first_number = len(tokens)
    while first_number > 1 and _NUMBER.fullmatch(tokens[first_number - 1][0]):
        first_number -= 1
    last_start = min(first_number + _MAX_NUMBERS_IN_NAME, len(tokens) - _MIN_FIELD_COUNT)
    candidates = [
        KittiRow(line[: tokens[start - 1].end()], tuple(float(t[0]) for t in tokens[start:]))
        for start in range(first_number, last_start + 1)
    ]
    if not candidates:
        raise ValueError(f'it does not end in at least {_MIN_FIELD_COUNT} numbers')
    if len(candidates[0].numbers) in _FIELD_COUNTS[:2]:
        return candidates[0]
    valid_rows = [row for row in candidates if row.has_valid_attributes]
    if not valid_rows:
        raise ValueError('its class name is not followed by valid truncated, occluded and alpha')
    return min(valid_rows, key=_rank_candidate)


def _rank_candidate(row: KittiRow) -> tuple[bool, int]:
    count = len(row.numbers)
    rank = _FIELD_COUNTS.index(count) if count in _FIELD_COUNTS else len(_FIELD_COUNTS)
    return not row.has_area, rank
