"""GPA's eqs. 5 to 10, and their edges."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mmda.models.layers import ProposalGraph
from mmda.models.losses import ClassReweightedContrastiveLoss
from tests.models import gpa_paper
from tests.models.common import assert_same, gradients
from tests.models.steps import leaf, random_scores


def check(source, target, **options):
    ours = ClassReweightedContrastiveLoss(**options)(*source, *target)
    assert_same(ours, gpa_paper.loss(source, target, **options), [*source, *target])
    return ours


def domain(features, scores):
    return [torch.tensor(v, dtype=torch.float64, requires_grad=True) for v in (features, scores)]


@pytest.mark.parametrize('options', [{}, dict(gamma=0.5, margin=2), dict(distance_scale=0.3)])
@settings(max_examples=20)
@given(
    rows=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    columns=st.integers(2, 6),
    seed=st.integers(0, 999),
)
def test_values_and_gradients_are_the_papers(options, rows, columns, seed):
    torch.manual_seed(seed)
    # Close enough together for some pairs to fall inside the margin, and some outside.
    source, target = ((leaf(n, 4) / 2, random_scores(n, columns).requires_grad_()) for n in rows)
    check(source, target, **options)


def test_a_case_worked_by_hand():
    source = domain([[0.0], [0.5]], [[0.8, 0.0], [0.0, 0.6]])  # weights 0.04 and 0.16
    target = domain([[0.1], [3.0]], [[0.9, 0.0], [0.0, 0.7]])  # weights 0.01 and 0.09
    intra = (0.04 * 0.01 * 0.1 + 0.16 * 0.09 * 2.5) / (0.04 * 0.01 + 0.16 * 0.09)
    across = 0.16 * 0.01 * 0.6 / (0.04 * 0.09 + 0.16 * 0.01)
    assert check(source, target).item() == pytest.approx(intra + (0.5 + across + 0) / 3)


def test_padded_rows_change_nothing():
    source, target = ((leaf(5, 4) / 2, random_scores(5, 3)) for _ in range(2))
    padded = torch.cat([source[0], 100 * leaf(3, 4)]), torch.cat([source[1], torch.zeros(3, 3)])
    loss = ClassReweightedContrastiveLoss()
    assert_same(loss(*padded, *target), loss(*source, *target), [source[0], target[0]])


def test_the_graph_can_lift_a_confidence_past_one():
    whole = [0.0, 0, 40, 10]
    boxes = torch.tensor([whole, *([x, 0, x + 10, 10] for x in (0, 10, 20, 30))])
    assert ProposalGraph()(boxes, torch.ones(5, 1), torch.ones(5, 1))[1].max() > 1


@pytest.mark.parametrize('peak', [0.9995, 1.0, 1.3, 2.5])
def test_a_weight_neither_vanishes_nor_grows_again_past_one(peak):
    _, weights = ClassReweightedContrastiveLoss().prototypes(
        *domain([[0.0], [0.25]], [[0.9, 0.0], [0.0, peak]])
    )
    assert weights.tolist() == pytest.approx([1e-2, 1e-6])


def test_tiny_weights_keep_a_one_class_tasks_loss_in_fp32():
    scores = torch.tensor([[1.2, 0.0], [0.0, 1.1]])
    features = torch.tensor([[0.0], [0.25]])
    terms = ClassReweightedContrastiveLoss().terms(features, scores, features + 2, scores)
    assert (terms.intra.item(), terms.inter.item()) == pytest.approx((2, 2 * 0.75 / 3))


@pytest.mark.parametrize(('score', 'counts'), [(0.5, False), (0.51, True)])
def test_the_threshold_counts_the_background_column(score, counts):
    _, weights = ClassReweightedContrastiveLoss().prototypes(*domain([[1.0]], [[score, 1 - score]]))
    assert (weights[0] > 0) == counts


@pytest.mark.parametrize('target_scores', [[[0.0, 0.9]], [[0.0, 0.0]]], ids=['other', 'none'])
def test_with_no_class_in_common_the_intra_term_is_zero(target_scores):
    source, target = domain([[0.0]], [[0.9, 0.0]]), domain([[5.0]], target_scores)
    loss = check(source, target)
    assert loss == 0 and not any(part.any() for part in gradients(loss, [*source, *target]))


def test_prototypes_that_coincide_have_finite_gradients():
    same = domain([[1.0, 2.0]] * 2, [[0.8, 0.2], [0.3, 0.7]])
    loss = ClassReweightedContrastiveLoss()(*same, *same)
    assert loss.item() == pytest.approx(1)
    assert all(part.isfinite().all() for part in gradients(loss, same))
