"""How far chance could move an AP, or a change in AP: a bootstrap over the val images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from mmda.evaluation.matching import Matches

CONFIDENCE, RESAMPLES = 0.95, 1000
# Resampling fewer boxes than these says little about other images.
MIN_BOXES, MIN_IMAGES = 10, 5


class Interval(NamedTuple):
    """A figure in AP points, and its confidence interval."""

    value: float
    low: float
    high: float


class Change(NamedTuple):
    before: float
    after: float
    difference: Interval


@dataclass(frozen=True)
class Comparison:
    """Two models on the same ``num_images``. ``by_class`` has every label with a true box.

    ``mean`` is over the classes that are not ``set_apart`` for having too few; None if all are.
    """

    num_images: int
    mean: Change | None
    by_class: dict[int, Change]
    set_apart: tuple[int, ...]

    @property
    def sign(self) -> int:
        """1 if the second model is better, -1 if it is worse, and 0 if that cannot be told."""
        if self.mean is None:
            return 0
        return int(self.mean.difference.low > 0) - int(self.mean.difference.high < 0)

    @property
    def more_images_needed(self) -> int | None:
        """About how many more would tell a change of this size, or of one point if that is more."""
        if self.mean is None:
            return None
        value, low, high = self.mean.difference
        reach = max(value - low, high - value)  # It shrinks with the root of the image count.
        return max(0, math.ceil(self.num_images * ((reach / max(abs(value), 1)) ** 2 - 1)))


def bootstrap_ap(matches: Matches) -> np.ndarray:
    """AP50 [1 + RESAMPLES, K]: of the images as they are, then of the same draws at every call."""
    count = len(matches.truth_counts)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    return np.array([matches.average_precision(weights)[0] for weights in (None, *draws * 1.0)])


def _interval(aps: np.ndarray, truth_counts: np.ndarray) -> Interval:
    """Of the mean of ``aps`` [R, K]: Hesterberg's percentile interval, wider for few images."""
    means = np.ma.masked_invalid(aps).mean(1).compressed()
    boxes = truth_counts.sum(1)
    count = max(2, boxes.sum() ** 2 / (boxes**2).sum())  # Kish's: a few full images count as few.
    student = special.stdtrit(count - 1, (1 - CONFIDENCE) / 2)
    tail = special.ndtr(student * math.sqrt(count / (count - 1)))
    return Interval(float(means[0]), *np.quantile(means[1:], [tail, 1 - tail]).tolist())


def ap_intervals(matches: Matches) -> tuple[Interval, dict[int, Interval]]:
    """The mean AP50 of the classes that have a true box, and each one's by label."""
    aps, counts = bootstrap_ap(matches), matches.truth_counts
    labels = np.flatnonzero(counts.any(0)).tolist()
    return _interval(aps, counts), {k: _interval(aps[:, [k]], counts[:, [k]]) for k in labels}


def compare(before: Matches, after: Matches, leave_out: Sequence[int] = ()) -> Comparison:
    """The change in AP50 between two models, which are scored on the same resamples.

    The labels to ``leave_out`` are set apart, however many boxes they have.
    """
    old, new, counts = bootstrap_ap(before), bootstrap_ap(after), before.truth_counts

    def change(labels: list[int]) -> Change:
        difference = _interval((new - old)[:, labels], counts[:, labels])
        return Change(float(old[0, labels].mean()), float(new[0, labels].mean()), difference)

    has_enough = (counts.sum(0) >= MIN_BOXES) & (np.count_nonzero(counts, axis=0) >= MIN_IMAGES)
    has_enough[list(leave_out)] = False
    labels = np.flatnonzero(counts.any(0)).tolist()
    return Comparison(
        num_images=len(counts),
        mean=change(np.flatnonzero(has_enough).tolist()) if has_enough.any() else None,
        by_class={label: change([label]) for label in labels},
        set_apart=tuple(label for label in labels if not has_enough[label]),
    )
