"""Walks the nested settings of a config."""

from collections.abc import Iterator
from typing import Any


def nested_dicts(node: Any) -> Iterator[dict]:
    """Every dict in a tree of dicts, lists and tuples, the root included."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from nested_dicts(child)
