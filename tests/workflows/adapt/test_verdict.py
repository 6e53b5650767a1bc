import numpy as np
import pytest

from mmda.evaluation.boxes import Detections
from mmda.evaluation.intervals import Change, Comparison, Interval
from mmda.workflows.adapt.measure import Result
from mmda.workflows.adapt.report import Findings, far_off, num_changes
from mmda.workflows.adapt.verdict import UNMEASURED, judge


@pytest.mark.parametrize(
    ('interval', 'outcome', 'figure'),
    [
        ((5, 1, 9), 'helped', '+1.0 to +9.0'),
        ((-5, -9, -1), 'worse', '-9.0 to -1.0'),
        ((5, -5, 12), 'undecided', ' 60 more'),  # half the reach takes four times the images
        ((0, 0, 0), 'undecided', '20.0'),
        (None, 'undecided', ' 80 more'),  # two boxes of ten
    ],
)
def test_the_verdict_follows_the_interval(interval, outcome, figure):
    change = Change(20, 20 + (interval or [26])[0], Interval(*(interval or (26, 26, 26))))
    comparison = Comparison(20, interval and change, {0: change}, ())
    counts = (np.arange(20) < 2)[:, None].astype(int)
    verdict = judge(comparison, counts, uses_target=True)
    assert verdict.outcome == outcome and figure in verdict.text
    assert ('helped' in verdict.text) == (outcome == 'helped')
    assert 'helped' not in judge(comparison, counts, uses_target=False).text


def found(*labels):
    boxes = np.array([[20 * n, 0, 20 * n + 9, 9] for n in range(len(labels))]).reshape(-1, 4)
    return Detections(boxes, np.ones(len(labels)), np.array(labels, int))


def test_a_class_is_far_off_at_twice_or_half_of_a_count_that_is_not_tiny():
    before, after = (
        Result({}, np.zeros(4), {str(n): found(*labels) for n in range(20)})
        for labels in ((0, 1, 2), (0, 2))
    )
    source = np.array([1.5, np.nan, 0.3, 0.1])
    findings = Findings(before, after, {}, {'Source labels': source}, UNMEASURED)
    assert far_off(findings, 'abcd').keys() == {1, 2}


def test_a_change_is_a_box_that_only_one_model_has():
    assert [num_changes(found(0, 1), other) for other in (found(0, 1), found(), found(0, 0))] == [
        0,
        2,
        2,
    ]
