"""GPA's eqs. 1 to 4."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mmda.errors import UserError
from mmda.models.layers import ProposalGraph
from tests.models import gpa_paper
from tests.models.common import assert_same
from tests.models.steps import leaf, random_scores
from tests.synthetic import random_boxes


def proposals(images, count):
    boxes = random_boxes(images * count, 40, 60, torch.default_generator).view(images, count, 4)
    scores = random_scores(images, count, 3).requires_grad_()
    return boxes.double(), leaf(images, count, 5), scores


@pytest.mark.parametrize('options', [{}, dict(kernel='gaussian'), dict(kernel='gaussian', sigma=4)])
@settings(max_examples=10)
@given(counts=st.lists(st.integers(1, 12), min_size=1, max_size=3), seed=st.integers(0, 999))
def test_each_image_is_aggregated_as_printed_and_padding_takes_no_part(options, counts, seed):
    torch.manual_seed(seed)
    boxes, features, scores = proposals(len(counts), 12)
    valid = torch.arange(12) < torch.tensor(counts)[:, None]

    ours = torch.cat(ProposalGraph(**options)(boxes, features, scores, valid), -1)

    theirs = [
        torch.cat(gpa_paper.aggregate(b[:n], f[:n], s[:n], **options), -1)
        for b, f, s, n in zip(boxes, features, scores, counts, strict=True)
    ]
    assert_same(ours[valid], torch.cat(theirs), [features, scores])
    assert not ours[~valid].any()


def test_one_image_needs_neither_a_batch_axis_nor_a_mask():
    image = [part[0] for part in proposals(1, 9)]
    torch.testing.assert_close(ProposalGraph()(*image), gpa_paper.aggregate(*image))


def test_learnable_matrices_follow_the_aggregation():
    graph = ProposalGraph(learnable=(5, 3)).double()
    image = [part[0] for part in proposals(1, 9)]
    plain = gpa_paper.aggregate(*image)
    torch.testing.assert_close(graph(*image), plain)
    for matrix in graph.matrices:
        matrix.data.uniform_()
    theirs = [part @ matrix for part, matrix in zip(plain, graph.matrices, strict=True)]
    assert_same(torch.cat(graph(*image), 1), torch.cat(theirs, 1), [*image, *graph.parameters()])


def test_boxes_of_no_area_give_zeros_and_finite_gradients():
    boxes, features, scores = proposals(1, 4)
    boxes[0, :2, 2:] = boxes[0, :2, :2]
    aggregated = torch.cat(ProposalGraph()(boxes, features, scores), -1)
    aggregated.sum().backward()
    assert not aggregated[0, :2].any() and aggregated[0, 2:].all()
    assert features.grad.isfinite().all() and scores.grad.isfinite().all()


def test_mixed_precision_does_not_round_the_graph():
    boxes, features, scores = (part.float() for part in proposals(1, 12))
    expected = ProposalGraph()(boxes + 2000, features.bfloat16().float(), scores)
    with torch.autocast('cpu', torch.bfloat16):
        found = ProposalGraph()(boxes + 2000, features.bfloat16(), scores)
    torch.testing.assert_close(found, expected)


def test_an_unknown_kernel_is_named():
    with pytest.raises(UserError, match='euclid'):
        ProposalGraph('euclid')
