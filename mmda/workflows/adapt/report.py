"""report.html: what the labels say of the two models, and what can be seen without any."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mmda.datasets.images import read_image
from mmda.deploy.visualization import draw_boxes
from mmda.evaluation.boxes import Detections
from mmda.evaluation.intervals import CONFIDENCE, MIN_BOXES, MIN_IMAGES, Comparison
from mmda.evaluation.matching import IOU, overlaps
from mmda.reports.page import Page
from mmda.workflows.adapt.data import Data
from mmda.workflows.adapt.measure import Result
from mmda.workflows.adapt.verdict import Verdict, span

NUM_PICTURES, PICTURE_SIDE = 6, 570
FAR_OFF = 2  # times as many boxes, or as few
CURVES = {
    'loss': 'All losses together. If it is still falling fast at the end, raise --iters.',
    'teacher.labels': 'Pseudo-labels on a target image. Near 0, the model learns that the target '
    'is empty; if it keeps climbing, the model is feeding on its own mistakes.',
    'grad_norm': 'The size of the gradient. If it keeps growing, lower the learning rate.',
}


@dataclass
class Findings:
    """``comparisons`` are by domain. ``references`` are boxes an image [K], by their title."""

    before: Result
    after: Result
    comparisons: dict[str, Comparison]
    references: dict[str, np.ndarray]
    verdict: Verdict
    lines: list[str] = field(default_factory=list)


def far_off(findings: Findings, classes: Sequence[str]) -> dict[int, str]:
    """Remarks, by label, on classes that the export finds much more or less often than expected."""
    remarks: dict[int, str] = {}
    after, images = findings.after.boxes_an_image, len(findings.after.found)
    for title, expected in {
        **findings.references,
        'Before': findings.before.boxes_an_image,
    }.items():
        low, high = np.minimum(after, expected), np.maximum(after, expected)
        for label in np.flatnonzero((high > FAR_OFF * low) & (high * images >= MIN_BOXES)).tolist():
            more = 'more' if after[label] > expected[label] else 'fewer'
            remarks.setdefault(
                label,
                f'Far off: {after[label]:.2f} boxes of {classes[label]} an image, {more} than '
                f'"{title}" ({expected[label]:.2f}).',
            )
    return remarks


def _accuracy(page: Page, comparison: Comparison, counts: np.ndarray, data: Data) -> None:
    judged = [label for label in comparison.by_class if label not in comparison.set_apart]
    rows = [('Mean', counts[judged].sum(), comparison.mean, True)] if comparison.mean else []
    rows += [(data.classes[k], counts[k], c, k in judged) for k, c in comparison.by_class.items()]
    cells = []
    for name, count, (old, new, change), has_interval in rows:
        interval = span(change) if has_interval else 'set apart'
        cells.append(
            [name, f'{count:,}', f'{old:.1f}', f'{new:.1f}', f'{change.value:+.1f}', interval]
        )
    titles = ['Class', 'Boxes', 'AP50 before', 'AP50 after', 'Change', f'{CONFIDENCE:.0%} interval']
    page.table(titles, cells)


def _counts(page: Page, findings: Findings, classes: Sequence[str]) -> None:
    page.heading('Boxes an image')
    page.paragraph(
        f'"Before" and "After" are on {len(findings.after.found):,} target images, each model at '
        'its own thresholds. Counts and pictures are no proof of accuracy, and the target may '
        'hold other numbers of objects. Look at the pictures of a class that is far off.'
    )
    columns = dict(findings.references, Before=findings.before.boxes_an_image)
    columns |= dict(After=findings.after.boxes_an_image)
    remarks, table = far_off(findings, classes), np.array(list(columns.values())).T
    rows = [
        [
            name,
            *(f'{v:.2f}' for v in (*table[k], findings.after.thresholds[k])),
            'far off' * (k in remarks),
        ]
        for k, name in enumerate(classes)
        if table[k].any()
    ]
    page.table(['Class', *columns, "The export's threshold", ''], rows)


def num_changes(before: Detections, after: Detections) -> int:
    """How many boxes only one of the two has."""
    same = (overlaps(before.boxes, after.boxes) >= IOU) & (before.labels[:, None] == after.labels)
    return int((~same.any(1)).sum() + (~same.any(0)).sum())


def _pictures(page: Page, before: Result, after: Result, classes: Sequence[str]) -> None:
    page.heading('The largest changes: before (left) and after (right)')
    changes = {path: num_changes(before.found[path], found) for path, found in after.found.items()}
    for path in sorted(changes, key=lambda path: -changes[path])[:NUM_PICTURES]:
        rgb = read_image(path)[..., ::-1]
        left, right = (
            draw_boxes(rgb, r.found[path], classes, PICTURE_SIDE) for r in (before, after)
        )
        gap = np.full((len(left), 8, 3), 255, np.uint8)
        page.picture(np.hstack([left, gap, right]), Path(path).name)


def write_report(path: Path, data: Data, findings: Findings, notes: Sequence[str]) -> None:
    page = Page('Adaptation report')
    for line in (findings.verdict.text, *findings.lines, *notes):
        page.paragraph(line)
    for domain, comparison in findings.comparisons.items():
        page.heading(f'Accuracy on the {domain}')
        page.paragraph(
            f"COCO's AP at IoU 0.5 on {comparison.num_images:,} images whose labels played no part "
            'in this run. The interval comes from resampling those images, and leaves out the luck '
            f'of training. A class with under {MIN_BOXES} boxes or {MIN_IMAGES} images, or that is '
            'new to the model, is set apart from the mean.'
        )
        _accuracy(page, comparison, findings.after.matches[domain].truth_counts.sum(0), data)
    _counts(page, findings, data.classes)
    _pictures(page, findings.before, findings.after, data.classes)
    page.heading('Training')
    page.curves([path.parent], only=CURVES)
    page.save(path)
