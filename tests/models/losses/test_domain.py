import pytest
import torch

from mmda.models.losses import FocalDomainLoss, LeastSquaresDomainLoss, domain_accuracy
from tests.models.common import assert_same, gradients
from tests.models.steps import leaf

# Each with its cost, from the probability that the discriminator gives to the right domain.
LOSSES = {
    'least squares': (LeastSquaresDomainLoss(), lambda p: (1 - p) ** 2),
    'no sigmoid': (LeastSquaresDomainLoss(sigmoid=False), lambda p: (1 - (1 + p.logit()) / 2) ** 2),
    'cross-entropy': (FocalDomainLoss(), lambda p: -p.log()),
    'focal': (FocalDomainLoss(gamma=5), lambda p: -((1 - p) ** 5) * p.log()),
}


@pytest.mark.parametrize('name', LOSSES)
def test_each_domain_is_averaged_over_its_own_cells(name):
    loss, cost = LOSSES[name]
    source, target = leaf(30), leaf(11)
    masks = torch.rand(30) < 0.7, torch.rand(11) < 0.4
    expected = cost(source[masks[0]].sigmoid()).mean() + cost(1 - target[masks[1]].sigmoid()).mean()
    assert_same(loss(source, target, *masks), expected, [source, target])


@pytest.mark.parametrize('name', LOSSES)
def test_a_row_that_either_domain_lacks_is_skipped(name):
    source, target = leaf(4, 2), leaf(4, 2)
    masks = torch.tensor([[1, 1, 0, 0], [1, 0, 1, 0]]).bool()[..., None].expand(-1, -1, 2)
    loss = LOSSES[name][0](source, target, *masks)
    assert (loss > 0).tolist() == [True, False, False, False]
    assert not any(part[1:].any() for part in gradients(loss.sum(), [source, target]))


@pytest.mark.parametrize('name', LOSSES)
def test_extreme_half_precision_logits_stay_finite(name):
    logits = torch.tensor([-6e4, 0, 6e4], dtype=torch.float16, requires_grad=True)
    loss = LOSSES[name][0](logits, logits, *torch.ones(2, 3).bool())
    loss.backward()
    assert loss.isfinite() and logits.grad.isfinite().all()


def test_without_a_sigmoid_a_discriminator_that_is_sure_and_wrong_still_learns():
    wrong, mask = torch.tensor([-20.0], requires_grad=True), torch.tensor([True])
    with_it, without = (
        gradients(LeastSquaresDomainLoss(sigmoid)(wrong, -wrong, mask, mask), [wrong])[0].item()
        for sigmoid in (True, False)
    )
    assert abs(with_it) < 1e-6 and without == pytest.approx(-21)


def test_accuracy_weighs_both_domains_alike():
    source, target = torch.tensor([1.0, 1, 1, -1, -1]), torch.tensor([1.0, -1])
    masks = torch.tensor([1, 1, 1, 1, 0]).bool(), torch.tensor([True, True])
    assert domain_accuracy(source, target, *masks) == (75 + 50) / 2
