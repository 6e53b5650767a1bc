"""MeGA-CDA's eqs. 3 to 11, each as printed and one number at a time."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mmda.errors import UserError
from mmda.models.layers import CategoryMemory, MemoryGuidedAttention
from mmda.models.losses import MemoryLoss, SimilarityLoss
from tests.models.common import assert_same
from tests.models.steps import leaf

CHANNELS, ITEMS = 6, 4
CASES = dict(count=st.integers(1, 9), classes=st.integers(1, 3), seed=st.integers(0, 999))


def unit(vector):
    return vector / vector.square().sum().sqrt()


def scene(count=9, classes=2, seed=0, **options):
    """A memory, cells, and which of the cells lie in each class's boxes."""
    torch.manual_seed(seed)
    as_printed = dict(temperature=1, nearest_write=False)
    memory = CategoryMemory(classes, CHANNELS, ITEMS, **as_printed | options).double()
    memory.items /= memory.items.norm(dim=-1, keepdim=True)
    return memory, leaf(count, CHANNELS), torch.rand(classes, count) < 0.5


def written(item, features, temperature=1):
    """Eqs. 3 and 4."""
    exponents = [torch.exp(item @ g / temperature) for g in features]
    return unit(
        item + sum(e / sum(exponents) * g for e, g in zip(exponents, features, strict=True))
    )


def retrieved(items, cell, temperature=1):
    """Eqs. 8 and 9."""
    exponents = [torch.exp(m @ unit(cell) / temperature) for m in items]
    return sum(e / sum(exponents) * m for e, m in zip(exponents, items, strict=True))


def network(networks, k, vector):
    for depth, (weight, bias) in enumerate(zip(networks.weights, networks.biases, strict=True)):
        vector = (vector.relu() if depth else vector) @ weight[k] + bias[k, 0]
    return vector


@settings(max_examples=15)
@given(**CASES)
def test_write(count, classes, seed):
    memory, cells, member = scene(count, classes, seed)
    before = memory.items.clone()
    memory.write(*memory(cells), member)
    assert not memory.items.requires_grad
    for items, old, own in zip(memory.items, before, member, strict=True):
        expected = [written(item, [unit(g) for g in cells[own]]) for item in old]
        torch.testing.assert_close(items, torch.stack(expected))
        assert torch.equal(items, old) == (not own.any())


@settings(max_examples=15)
@given(margin=st.sampled_from([1, 0.1]), **CASES)
def test_compactness_and_uniqueness(margin, count, classes, seed):
    memory, cells, member = scene(count, classes, seed)
    terms = []
    for items, own in zip(memory.items, member, strict=True):
        for item in items if own.any() else ():
            ranked = sorted(map(unit, cells[own]), key=lambda g, item=item: -(item @ g))
            positive, *others = (torch.dist(item, g) for g in ranked)
            terms.append(positive)  # Eq. 5
            if others:
                terms.append((positive - others[0] + margin).relu())  # Eq. 6, as a triplet loss
    expected = sum(terms, cells.new_zeros(())) / member.any(1).sum().clamp(min=1)
    assert_same(MemoryLoss(margin)(memory(cells)[1], member), expected, [cells])


def test_an_item_that_equals_a_cell_has_a_finite_gradient():
    memory, _, _ = scene()
    cells = memory.items[0].clone().requires_grad_()
    MemoryLoss()(memory(cells)[1], torch.ones(2, ITEMS).bool()).backward()
    assert cells.grad.isfinite().all()


@pytest.mark.parametrize('similarity', ['cosine', 'learned'])
@settings(max_examples=10)
@given(**CASES)
def test_read_and_attention(similarity, count, classes, seed):
    memory, cells, _ = scene(count, classes, seed)
    attention = MemoryGuidedAttention(classes, CHANNELS, similarity, width=8).double()
    for parameter in attention.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)

    def literal(k, cell):
        other = retrieved(memory.items[k], cell)
        if similarity == 'learned':  # Eq. 11
            cell = network(attention.embed_features, 0, cell)
            other = network(attention.embed_retrieved, k, other)
        return unit(cell) @ unit(other)  # Eq. 10

    cosines = memory(cells)[1]
    ours = attention(cells, cosines, memory.read(cosines), memory.items)
    theirs = torch.stack([literal(k, cell) for k in range(classes) for cell in cells])
    assert_same(ours.flatten(), theirs, [cells, *attention.parameters()])


def test_the_similarity_loss_balances_inside_and_outside():
    attention = torch.tensor([[0.5, 0.4, -0.9, 0.2, 0.7], [0.1, 0.1, 0.1, 0.1, 0.9]])
    inside = torch.tensor([[1, 0, 0, 0, 0], [0, 0, 0, 0, 0]]).bool()
    outside = ~inside & torch.tensor([1, 1, 1, 1, 0]).bool()
    expected = (0.5**2 + (0.4**2 + 0 + 0.2**2) / 3 + 0.1**2) / 2
    assert SimilarityLoss()(attention, inside, outside).item() == pytest.approx(expected)


def test_redundancy_is_the_mean_cosine_between_items():
    memory, _, _ = scene()
    pairs = (memory.items @ memory.items.mT)[:, ~torch.eye(ITEMS).bool()]
    torch.testing.assert_close(memory.redundancy(), pairs.mean())


def test_a_write_under_mixed_precision_is_in_fp32():
    results = []
    for mixed in (False, True):
        memory, cells, member = scene()
        with torch.autocast('cpu', torch.bfloat16, enabled=mixed):
            memory.float().write(*memory(cells.bfloat16()), member)
        results.append(memory.items)
    assert torch.equal(*results)


def test_an_unknown_similarity_is_named():
    with pytest.raises(UserError, match='dot'):
        MemoryGuidedAttention(2, CHANNELS, 'dot')
