import numpy as np
import pytest

from mmda.datasets.balancing import balancing_weights, weighted


def test_each_class_has_an_equal_say_and_no_image_vanishes_or_takes_over():
    counts = np.array([[10, 0]] * 8 + [[0, 20], [0, 0]])
    assert balancing_weights(counts) == pytest.approx([0.7] * 8 + [4.2, 0.2])
    assert balancing_weights(np.array([[30]] + [[0]] * 99)).max() == 6
    assert balancing_weights(np.zeros((3, 2))).tolist() == [0.2] * 3


@pytest.mark.parametrize('offset', [0.01, 0.5, 0.99])
def test_a_lap_holds_each_image_as_often_as_its_weight_says(offset):
    weights = np.array([3, 0.5, 0.5, 0.25, 0.75])
    drawn = np.bincount(weighted(np.array([4, 2, 0, 1, 3]), weights, offset), minlength=5)
    assert drawn[0] == 3 and np.abs(drawn - weights).max() < 1
