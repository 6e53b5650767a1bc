"""Stacks of 1 x 1 convolutions, one for each class, run as batched matrix products."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


def select(values: Tensor, groups: Tensor | None) -> Tensor:
    """The rows ``groups`` [S] of ``values`` [K, ...], or all of them."""
    return values if groups is None else values.index_select(0, groups)


class GroupedMLP(nn.Module):
    """``count`` networks of the given ``widths``, input first, with a ReLU between layers.

    ``weights[i]`` is [count, in, out] and ``biases[i]`` [count, 1, out].
    """

    def __init__(self, count: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(
            torch.randn(count, fan_in, fan_out) * math.sqrt(1 / fan_in)
            for fan_in, fan_out in pairwise(widths)
        )
        self.biases = nn.ParameterList(torch.zeros(count, 1, width) for width in widths[1:])

    def forward(
        self, cells: Tensor, basis: Tensor | None = None, groups: Tensor | None = None
    ) -> Tensor:
        """Every network's output [count, N, out] for ``cells`` [N, in] or [count, N, in].

        With ``basis`` [count, M, in], the input is ``cells @ basis`` for ``cells`` [count, N, M].
        The basis is folded into the first layer, so that input never exists. Only the networks
        with the indices ``groups`` run, and ``count`` is then their number.
        """
        weights = [select(weight, groups) for weight in self.weights]
        biases = [select(bias, groups) for bias in self.biases]
        if basis is not None:
            weights[0] = basis @ weights[0]
        if cells.dim() == 2:
            # One wide product for all first layers.
            count, fan_in, _ = weights[0].shape
            stacked = weights[0].transpose(0, 1).reshape(fan_in, -1)
            hidden = torch.addmm(biases[0].flatten(), cells, stacked)
            hidden = hidden.view(len(cells), count, -1).transpose(0, 1)
        else:
            hidden = torch.baddbmm(biases[0], cells, weights[0])
        for weight, bias in zip(weights[1:], biases[1:], strict=True):
            hidden = torch.baddbmm(bias, hidden.relu(), weight)
        return hidden
