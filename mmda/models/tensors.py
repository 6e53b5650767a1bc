"""Rules for precision and for host-to-device copies that every part of a step follows."""

from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map

P = ParamSpec('P')
T = TypeVar('T')
# A CUDA graph holds bare addresses, so the constants that it reads are never freed.
_CAPTURED: dict[int, Any] = {}


def to_fp32(values: T) -> T:
    """``values``, nested or not, with every half-precision tensor in fp32."""

    def convert(value: Any) -> Any:
        is_half = isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16)
        return value.float() if is_half else value

    return tree_map(convert, values)


def full_precision(function: Callable[P, T]) -> Callable[P, T]:
    """Run ``function`` outside autocast, on fp32 arguments.

    Half precision cannot hold pixel coordinates, nor small differences of distances.
    """

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        first = next(leaf for leaf in tree_flatten((args, kwargs))[0] if isinstance(leaf, Tensor))
        with torch.autocast(first.device.type, enabled=False):
            return function(*to_fp32(args), **to_fp32(kwargs))

    return wrapper


def upload(values: Sequence[Any], device: torch.device) -> Tensor:
    """Host numbers as a tensor on ``device``; ``torch.tensor(device=...)`` would sync."""
    return torch.tensor(values).to(device, non_blocking=True)


def device_constant(function: Callable[..., T]) -> Callable[..., T]:
    """Keep the latest results of ``function``, whose last argument is a device."""
    cached = lru_cache(maxsize=32)(function)

    @wraps(function)
    def wrapper(*args: Any) -> T:
        result = cached(*args)
        if args[-1].type == 'cuda' and torch.cuda.is_current_stream_capturing():
            _CAPTURED[id(result)] = result
        return result

    return wrapper


@device_constant
def constant(values: tuple, device: torch.device) -> Tensor:
    """``upload`` for settings, which are copied once and not in every step."""
    return upload(values, device)


def ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """The quotient, and 0 with finite gradients where the denominator is exactly 0.

    No epsilon is added: denominators here can be tiny and still meaningful.
    """
    return numerator / torch.where(denominator == 0, 1, denominator) * (denominator != 0)


def masked_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean over the last axis; 0 where no weight is set."""
    return ratio((values * weights).sum(-1), weights.sum(-1))


def take(values: Tensor, index: Tensor) -> Tensor:
    """Rows ``index`` [B, S] of each image's ``values`` [B, N, ...], as [B, S, ...]."""
    trailing = values.shape[2:]
    return values.gather(
        1, index.view(*index.shape, *[1] * len(trailing)).expand(-1, -1, *trailing)
    )
