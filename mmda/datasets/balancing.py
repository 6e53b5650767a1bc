"""Draws images with many or rare objects more often."""

from typing import Any

import numpy as np

# Every image keeps this much of its plain chance, and none gets more than so many times it.
FLOOR, CEILING = 0.2, 6
# A class with fewer boxes than this weighs less than the others, or a few images would fill a run.
MIN_BOXES = 20


def balancing_weights(counts: np.ndarray) -> np.ndarray:
    """Each image's weight [I], about 1 on average, from its boxes of each class ``counts`` [I, K].

    It follows the image's share of each class's boxes, summed over the classes.
    """
    shares = (counts / counts.sum(0).clip(min=MIN_BOXES)).sum(1)
    return np.minimum(FLOOR + (1 - FLOOR) * shares / (shares.mean() or 1), CEILING)


def compute_dataset_weights(dataset: Any) -> np.ndarray | None:
    """Return the ``balancing_weights`` [I] of an MMDetection dataset, or None if it has no box."""
    image_labels = []
    for index in range(len(dataset or ())):
        instances = dataset.get_data_info(index).get('instances', ())
        image_labels.append([item['bbox_label'] for item in instances if not item['ignore_flag']])
    if not any(image_labels):
        return None
    num_classes = 1 + max(label for labels in image_labels for label in labels)
    counts = [np.bincount(np.array(labels, int), minlength=num_classes) for labels in image_labels]
    return balancing_weights(np.array(counts))


def weighted(order: np.ndarray, weights: np.ndarray, offset: float) -> np.ndarray:
    """A permutation [I] made to hold each index as often as ``weights`` [I] says, to within one.

    ``offset``, in 0 to 1, decides the rounding.
    """
    edges = weights.cumsum() / weights.sum()
    return np.searchsorted(edges, (order + offset) / len(order)).clip(max=len(order) - 1)
