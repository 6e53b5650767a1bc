"""The tables and the page of `mmda evaluate`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mmda.datasets.images import read_image
from mmda.deploy.visualization import draw_boxes
from mmda.evaluation.boxes import Detections, Truth
from mmda.reports.page import Page

TITLE = 'mmda: evaluation'
PICTURE_SIDE = 570
Cells = tuple[list[str], list[list[str]]]


def _ap50(figures: dict) -> str:
    return '{:.1f} ({:.1f} to {:.1f})'.format(figures['AP50'], *figures['AP50_interval'])


def _working_point(point: dict) -> list[str]:
    precision = '-' if point['precision'] is None else f'{point["precision"]:.1f}'
    threshold, recall = f'{point["threshold"]:.2f}', f'{point["recall"]:.1f}'
    return [threshold, f'{point["detections"]:,}', precision, recall]


def tables(summary: dict) -> dict[str, Cells]:
    """Return the tables by caption. Images without objects have only that of false positives."""
    image_count = summary['images']
    false_positives = (
        ['Class', 'False positives', 'Per image'],
        [
            [name, f'{count:,}', f'{count / image_count:.2f}']
            for name, count in _select_false_positives(summary)
        ],
    )
    if not summary['classes']:
        return {f'False positives on {image_count:,} images without objects': false_positives}
    by_class = summary['classes'].items()
    everything = dict(summary, boxes=sum(figures['boxes'] for _, figures in by_class))
    accuracy = [
        [name, f'{figures["boxes"]:,}', _ap50(figures), f'{figures["AP"]:.1f}']
        for name, figures in (('All classes', everything), *by_class)
    ]
    point = ['Class', 'Threshold', 'Detections', 'Precision', 'Recall']
    names, matrix = summary['confusion']['classes'], np.array(summary['confusion']['matrix'])
    shown = [*np.flatnonzero((matrix + matrix.T)[:-1].sum(1)), len(names)]
    titles = [[*names, '(nothing)'][label] for label in shown]
    confusion = [[t, *map(str, matrix[k, shown])] for t, k in zip(titles, shown, strict=True)]
    return {
        f'Accuracy on {image_count:,} images': (
            ['Class', 'Boxes', 'AP50 (95% interval)', 'AP'],
            accuracy,
        ),
        "At the model's thresholds": (point, [[n, *_working_point(f)] for n, f in by_class]),
        'At the best thresholds for these images': (
            point,
            [[name, *_working_point(figures['best'])] for name, figures in by_class],
        ),
        "False positives at the model's thresholds": false_positives,
        'What each true class (row) was detected as': (['', *titles], confusion),
    }


def _select_false_positives(summary: dict) -> list[tuple[str, int]]:
    """Return the total, and the count of each class that has a false positive."""
    counts = summary['false_positives']
    return [('All classes', sum(counts.values())), *(item for item in counts.items() if item[1])]


def write_page(
    path: Path, summary: dict, notes: Sequence[str], worst: Sequence[tuple[str, Detections, Truth]]
) -> None:
    """``worst`` has the path, the kept detections and the true boxes of the images to show."""
    page = Page(TITLE)
    for note in notes:
        page.paragraph(note)
    for caption, cells in tables(summary).items():
        page.heading(caption)
        page.table(*cells)
    page.heading('The images with most mistakes: detections (left) and true boxes (right)')
    for file, found, truth in worst:
        rgb, classes = read_image(file)[..., ::-1], summary['confusion']['classes']
        left, right = (draw_boxes(rgb, side, classes, PICTURE_SIDE) for side in (found, truth))
        gap = np.full((len(left), 8, 3), 255, np.uint8)
        page.picture(np.hstack([left, gap, right]), f'{file}: {summary["mistakes"][file]} mistakes')
    page.save(path)
