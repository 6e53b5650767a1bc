"""A run's logged values, and their charts."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from matplotlib.figure import Figure

Curve = dict[int, float]  # by step

# Clocks, counters, and the figures of single classes, which would bury the rest.
_NOT_CHARTED = re.compile(
    r'(step|iter|epoch|time|data_time|memory|base_lr|[^/]*/AP50_.*|attention/[^/]*/[a-z]+_.*)'
)


def _read_launch(path: Path) -> dict[str, Curve]:
    curves: dict[str, Curve] = defaultdict(dict)
    for line in path.read_text(errors='replace').splitlines():
        try:
            record = json.loads(line)
        except ValueError:
            continue  # A run that was killed, or is still writing, leaves half a line.
        for name, value in record.items():
            is_number = isinstance(value, int | float) and math.isfinite(value)
            if is_number and not _NOT_CHARTED.fullmatch(name):
                curves[name][record['step']] = value
    return curves


def read_curves(work_dir: Path) -> dict[str, Curve]:
    """By name, over all launches. A resumed launch replaces the steps that it took again."""
    curves: dict[str, Curve] = {}
    for path in sorted(work_dir.glob('*/vis_data/scalars.json')):
        for name, curve in _read_launch(path).items():
            start = min(curve)
            curves[name] = {s: v for s, v in curves.get(name, {}).items() if s < start} | curve
    return curves


def chart(lines: Iterable[tuple[str, Curve]]) -> Figure:
    """One chart of (colour, curve) pairs."""
    figure = Figure((2.9, 1.7))
    axes = figure.add_axes((0.2, 0.14, 0.74, 0.76))
    for colour, curve in lines:
        # Evaluations are few, and a lone one would be a line of no length.
        marker = '.' if len(curve) < 10 else ''
        axes.plot(*zip(*sorted(curve.items()), strict=True), color=colour, marker=marker)
    axes.locator_params(nbins=4)
    axes.tick_params(labelsize=8)
    axes.grid(alpha=0.3)
    return figure
