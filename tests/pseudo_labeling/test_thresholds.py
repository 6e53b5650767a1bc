import numpy as np
import pytest

from mmda.datasets import Box, ImageRecord
from mmda.evaluation.boxes import Detections
from mmda.pseudo_labeling.data import LabellingData
from mmda.pseudo_labeling.holdout import split_holdout
from mmda.pseudo_labeling.thresholds import compute_thresholds, select_boxes


def make_detections(*rows):
    rows = np.array(rows, np.float32).reshape(-1, 6)
    return Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(int))


def make_scored(scores_by_label):
    rows = [[0, 0, 9, 9, s, label] for label, scores in scores_by_label.items() for s in scores]
    return [make_detections(*rows)]


def make_images(names):
    return [
        ImageRecord(str(index), 9, 9, (Box(name, (0, 0, 5, 5)),) if name else ())
        for index, name in enumerate(names)
    ]


def test_compute_thresholds_matches_the_expected_counts_within_bounds():
    detections = make_scored({0: np.linspace(0.7, 0.35, 15), 1: [0.99, 0.9], 2: [0.2], 3: [0.5]})
    thresholds = compute_thresholds(detections, np.array([8.5, 1, 2, 0, 4]), 0.3, 0.8)
    assert thresholds == pytest.approx([0.5, 0.8, 0.3, 0.8, 0.8])


def test_compute_thresholds_estimates_an_unknown_count_as_the_sum_of_scores():
    scores = {0: [0.9, 0.9, 0.2], 1: [0.3, 0.25, 0.25, 0.2, 0.05], 2: [0.9, 0.8, 0.3], 3: [0.2]}
    detections, unknown = make_scored(scores), [np.nan] * 3
    assert compute_thresholds(detections, np.array([5, *unknown]))[1:] == pytest.approx(
        [0.3, 0.8, 1]
    )
    # The sum overestimates the known class by a factor of 2, so the other sums are halved.
    assert compute_thresholds(detections, np.array([1, *unknown]))[2] == pytest.approx(0.9)


def test_select_boxes_gives_one_label_per_object_and_no_ignore_region_over_it():
    detections = make_detections(
        [0, 0, 20, 20, 0.7, 0],
        [0, 0, 20, 21, 0.6, 1],  # The same object, and further above its class's threshold.
        [0, 0, 30, 30, 0.4, 0],  # under the threshold, but around a label
        [50, 0, 70, 20, 0.4, 0],  # an ignore region
        [80, 0, 99, 20, 0.2, 0],  # background
    )
    assert select_boxes(detections, np.array([0.6, 0.3]), ('car', 'bus')) == (
        Box('bus', (0, 0, 20, 21), False, score=0.6),
        Box('car', (50, 0, 70, 20), True, score=0.4),
    )


def test_split_holdout_takes_a_tenth_but_never_the_last_box_of_a_class():
    images = make_images(['bus', *['car'] * 29])
    training, holdout = split_holdout(images)
    assert [image.path for image in holdout] == ['10', '20']
    assert sorted(training + holdout) == sorted(images)


def test_labelling_data_scores_training_images_only_if_the_holdout_has_no_box():
    with_holdout = LabellingData.from_records(['car'], [], make_images(['car'] * 20))
    assert with_holdout.has_holdout and not set(with_holdout.scored) & set(with_holdout.training)
    without = LabellingData.from_records(['car'], [], make_images([None, 'car'] * 10))
    assert not without.has_holdout and len(without.scored) == 10


def test_labelling_data_repeats_labelled_target_images_to_a_fifth():
    labelled = [ImageRecord('target', 9, 9, (Box('car', (0, 0, 5, 5)),))]
    data = LabellingData.from_records(['car'], [], make_images(['car'] * 40), labelled)
    assert (data.training.count(labelled[0]), len(data.training)) == (9, 45)
