"""Says whether adapting helped, and no more than the val images can tell."""

import json
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmda.evaluation.intervals import CONFIDENCE, MIN_BOXES, MIN_IMAGES, Comparison, Interval

OUTCOMES = {1: 'helped', 0: 'undecided', -1: 'worse'}


class Verdict(NamedTuple):
    """Whether adapting helped on the val images.

    Attributes:
        outcome: ``'helped'``, ``'worse'``, ``'undecided'`` or ``'unmeasured'``.
        text: The same as a sentence.
        before: The baseline's AP50, if the val images have enough boxes.
        after: The adapted model's AP50, likewise.
        interval: The 95% interval of their difference, likewise.
    """

    outcome: str
    text: str
    before: float | None = None
    after: float | None = None
    interval: tuple[float, float] | None = None


UNMEASURED = Verdict(
    'unmeasured',
    'Whether accuracy improved is unknown. To measure it, add --resume --val LABELLED.',
)


def read_verdict(path: Path) -> Verdict:
    """Read ``verdict.json``, which a work dir of format 1 lacks."""
    if not path.exists():
        return Verdict(UNMEASURED.outcome, 'To measure it again, add --val LABELLED.')
    fields = json.loads(path.read_bytes())
    return Verdict(**fields | dict(interval=tuple(fields.get('interval', ())) or None))


def span(interval: Interval) -> str:
    return f'{interval.low:+.1f} to {interval.high:+.1f}'


def _means(comparison: Comparison) -> tuple[float, float]:
    """Of all classes, where none has boxes enough to be judged."""
    changes = [comparison.mean] if comparison.mean else comparison.by_class.values()
    return tuple(np.mean([change[:2] for change in changes], axis=0))


def figures(comparison: Comparison) -> str:
    """Such as 'from 21.0 to 28.3 (+7.3; 95% interval +5.1 to +9.2)'."""
    old, new = _means(comparison)
    if comparison.mean is None:
        return f'from {old:.1f} to {new:.1f}, on too few boxes for an interval'
    interval = f'{CONFIDENCE:.0%} interval {span(comparison.mean.difference)}'
    return f'from {old:.1f} to {new:.1f} ({new - old:+.1f}; {interval})'


def which_is_higher(comparison: Comparison) -> str:
    """Of the export, which is the first model of ``comparison``, and the labeller."""
    export, labeller = _means(comparison)
    if export == labeller:
        return f'On --val it and the export both scored {export:.1f}'
    winner = 'labeller' if labeller > export else 'export'
    scores = f'{max(export, labeller):.1f} against {min(export, labeller):.1f}'
    return f'On --val the {winner} scored higher, {scores}' + ', within chance' * (
        not comparison.sign
    )


def _roughly(count: float) -> str:
    count = max(1, math.ceil(count))
    return f'{int(float(f"{count:.2g}")):,}'


def judge(comparison: Comparison, truth_counts: np.ndarray, uses_target: bool) -> Verdict:
    """``truth_counts`` [I, K] are the val set's. A gain without the target is not adaptation's."""
    change, outcome = figures(comparison), OUTCOMES[comparison.sign]
    if outcome == 'worse':
        advice = 'Do not use the export: the work dir now stands for the model from before.'
        return Verdict(outcome, f'The model got worse: AP50 fell {change}. {advice}')
    if outcome == 'helped':
        cause = 'Adapting helped' if uses_target else 'Training with no target image did better'
        return Verdict(outcome, f'{cause}: AP50 rose {change}.')
    if comparison.mean and not any(comparison.mean.difference):
        return Verdict(outcome, f'Nothing changed: AP50 is {comparison.mean.after:.1f} both times.')
    more: float | None = comparison.more_images_needed
    if more is None:
        share = np.minimum(truth_counts.sum(0) / MIN_BOXES, (truth_counts > 0).sum(0) / MIN_IMAGES)
        more = max(MIN_IMAGES, comparison.num_images * (1 / share.max() - 1))
        advice = f'An interval takes about {_roughly(more)} more labelled images.'
    else:
        advice = f'About {_roughly(more)} more labelled images would tell.'
    return Verdict(outcome, f'The change cannot be told from chance: AP50 went {change}. {advice}')
