"""The score above which each class's detections are best kept."""

import numpy as np

from mmda.evaluation.matching import Matches, Ranking, merge

DEFAULT_THRESHOLD = 0.3
MIN_BOXES = 10


def _best_f1(ranking: Ranking, num_boxes: int, default: float) -> float:
    scores, true, false = ranking.scores, ranking.hits[0].cumsum(), ranking.misses[0].cumsum()
    if not true.any():
        return default
    # A threshold cannot part equal scores.
    can_cut = np.append(scores[:-1] > scores[1:], True)
    last = np.argmax(can_cut * 2 * true / (true + false + num_boxes))
    return float(scores[last : last + 2].mean())


def best_thresholds(matches: Matches) -> np.ndarray:
    """The thresholds [K] with the best F1 at the first IoU of ``matches``.

    A few boxes would fit a threshold to chance, so such a class gets the best for all together.
    """
    counts = matches.truth_counts.sum(0)
    labelled = [matches.rankings[label] for label in np.flatnonzero(counts)]
    shared = DEFAULT_THRESHOLD
    if counts.sum() >= MIN_BOXES:
        shared = _best_f1(merge(labelled), counts.sum(), shared)
    return np.array(
        [
            _best_f1(ranking, count, shared) if count >= MIN_BOXES else shared
            for ranking, count in zip(matches.rankings, counts, strict=True)
        ]
    )


def update_thresholds(
    previous: np.ndarray, fitted: np.ndarray, box_counts: np.ndarray
) -> np.ndarray:
    """Return ``fitted`` [K], but ``previous`` [K] for the classes that had too little to fit on.

    Args:
        previous: The thresholds so far. One that equals ``DEFAULT_THRESHOLD`` was never fitted,
            and is always replaced.
        fitted: The result of ``best_thresholds``.
        box_counts: The number of ground-truth boxes [K] that ``fitted`` is based on.
    """
    is_unfitted = (box_counts < MIN_BOXES) | (fitted == DEFAULT_THRESHOLD)
    return np.where(is_unfitted & (previous != DEFAULT_THRESHOLD), previous, fitted)


def refit_thresholds(previous: np.ndarray, matches: Matches) -> np.ndarray:
    """Return the thresholds ``previous`` [K], updated where ``matches`` have enough boxes."""
    return update_thresholds(previous, best_thresholds(matches), matches.truth_counts.sum(0))
