import pytest
import torch

from tests.counting import counting

X = torch.arange(4.0)
MASK = X > 1
WAITS = {
    'item': lambda: X[0].item(),
    'branch': lambda: bool(MASK.any()),
    'tolist': lambda: X.tolist(),
    'nonzero': lambda: MASK.nonzero(),
    'mask': lambda: X[MASK],
    'masked assignment': lambda: X.clone().index_put_((MASK,), X[:2]),
    'unique': lambda: X.unique(),
}


@pytest.mark.parametrize('name', WAITS)
def test_each_kind_of_wait_is_counted_once(name):
    with counting() as counts:
        WAITS[name]()
    assert counts.waits.total() == 1


def test_both_passes_are_counted_and_views_are_not():
    x = X.clone().requires_grad_()
    with counting() as counts:
        x.view(2, 2).T.sin().backward(X.view(2, 2).T)
    del counts.operations['aten::is_same_size']  # older torch's check of that argument
    assert counts.operations == {'aten::sin': 1, 'aten::cos': 1, 'aten::mul': 1}
    assert not counts.waits
