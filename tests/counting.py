"""Counts a step's tensor operations, and those at which a GPU's host would have to wait."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

# Their results are host values, or have shapes that depend on the data.
WAITING = {
    'aten::_local_scalar_dense',
    'aten::_unique',
    'aten::_unique2',
    'aten::bincount',
    'aten::equal',
    'aten::masked_select',
    'aten::nonzero',
    'aten::unique_consecutive',
    'aten::unique_dim',
    'mmda::nms',
    'torchvision::nms',
}
INDEXING = {'aten::index', 'aten::index_put', 'aten::index_put_'}


@dataclass
class Counts:
    """By operator name. Views, which launch nothing, are left out."""

    operations: Counter[str] = field(default_factory=Counter)
    waits: Counter[str] = field(default_factory=Counter)


def _selects_by_mask(name: str, args: tuple) -> bool:
    if name not in INDEXING or not any(i is not None and i.dtype == torch.bool for i in args[1]):
        return False
    # torch turns `x[mask] = number` into a masked fill, which does not wait.
    return name == 'aten::index' or len(args[1]) > 1 or args[2].numel() > 1


class _Operators(TorchDispatchMode):
    def __init__(self, counts: Counts) -> None:
        super().__init__()
        self.counts = counts

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func._schema.name
        if not func.is_view:
            self.counts.operations[name] += 1
        if name in WAITING or _selects_by_mask(name, args):
            self.counts.waits[name] += 1
        return func(*args, **(kwargs or {}))


class _HostReads(TorchFunctionMode):
    """On a CPU these reach no operator."""

    def __init__(self, counts: Counts) -> None:
        super().__init__()
        self.counts = counts

    def __torch_function__(
        self, func: Callable, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in (Tensor.tolist, Tensor.numpy):
            self.counts.waits[func.__name__] += 1
        return func(*args, **(kwargs or {}))


@contextmanager
def counting() -> Iterator[Counts]:
    counts = Counts()
    with _HostReads(counts), _Operators(counts):
        yield counts


def count_step(model: Any, data: dict) -> Counts:
    """The forward and backward pass of a detector's second step; the first fills its caches.

    Collation is left out, and so is the optimizer, whose work depends on the weights alone.
    """
    for _ in range(2):
        batch = model.data_preprocessor(copy.deepcopy(data), True)
        model.zero_grad()
        with counting() as counts:
            model.parse_losses(model(**batch, mode='loss'))[0].backward()
    return counts
