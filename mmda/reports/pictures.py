"""The papers' pictures, each as RGB [H, W, 3]: attention maps, proposal graphs and RoI features."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from torch import Tensor

from mmda.deploy.visualization import colour_of
from mmda.evaluation.scenes import Scene

SHOWN_CLASSES, SHOWN_PROPOSALS, MIN_EDGE = 8, 48, 0.3
_WIDTH, _LINE = 11.6, 0.3  # inches


def _sheet(titles: Sequence[str], columns: int, aspect: float) -> tuple[Figure, list]:
    """Bare axes under ``titles``, in rows, with room for a legend below."""
    rows, width = -(-len(titles) // columns), _WIDTH / columns
    tile_height = width * min(aspect, 1)
    height = rows * (tile_height + _LINE) + 2 * _LINE
    figure = Figure((_WIDTH, height), dpi=100)
    for index, title in enumerate(titles):
        bottom = height - (index // columns + 1) * (tile_height + _LINE)
        place = index % columns / columns, bottom / height, 0.99 / columns, tile_height / height
        axes = figure.add_axes(place)
        axes.text(0, 1.01, title, transform=axes.transAxes, va='bottom', parse_math=False)
        axes.set_axis_off()
    return figure, figure.axes


def _pixels(figure: Figure, classes: Sequence[str], labels: Iterable[int] = ()) -> np.ndarray:
    if keys := [Patch(color=colour_of(k), label=f' {classes[k]}') for k in sorted(set(labels))]:
        for text in figure.legend(handles=keys, loc='lower left', ncols=8).get_texts():
            text.set_parse_math(False)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def _outlines(boxes: Tensor, colours: Any) -> PolyCollection:
    corners = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].view(-1, 4, 2).cpu().numpy()
    return PolyCollection(list(corners), facecolors='none', edgecolors=colours, linewidths=0.8)


def _aspect(scenes: Sequence[Scene]) -> float:
    return max(scene.rgb.shape[0] / scene.rgb.shape[1] for scene in scenes)


def attention_picture(
    neck: Any, layer: str, scenes: Sequence[Scene], classes: Sequence[str]
) -> np.ndarray:
    """A row for each of the commonest classes, and a column for each scene."""
    counts = Counter(label for scene in scenes for label in scene.labels)
    labels = sorted(sorted(range(len(classes)), key=lambda k: -counts[k])[:SHOWN_CLASSES])
    titles = [f'{classes[label]}, {scene.domain}' for label in labels for scene in scenes]
    figure, tiles = _sheet(titles, len(scenes), _aspect(scenes))
    for column, scene in enumerate(scenes):
        attention = neck.attention(layer, scene.maps[layer])[:, 0].cpu().numpy()
        # The map may reach into the padding, so each pixel looks up its own cell.
        cells = np.ix_(*(np.arange(n) // scene.maps[layer].stride for n in scene.rgb.shape[:2]))
        for axes, label in zip(tiles[column :: len(scenes)], labels, strict=True):
            heat, objects = np.pad(attention[label], (0, 1), 'edge')[cells], scene.objects[0]
            axes.imshow(scene.rgb.mean(2), 'gray', vmin=0, vmax=255)
            axes.imshow(heat, 'inferno', vmin=0, vmax=1, alpha=0.55)
            axes.contour(heat > neck.threshold, [0.5], colors='white', linewidths=0.8)
            axes.add_collection(_outlines(objects.bboxes[objects.labels == label], 'lime'), False)
    return _pixels(figure, classes)


def graph_picture(
    model: Any, neck: Any, scenes: Sequence[Scene], classes: Sequence[str]
) -> np.ndarray:
    """Each scene's most confident proposals, joined the more brightly the stronger their edge."""
    (figure, tiles), seen = _sheet([scene.domain for scene in scenes], 2, _aspect(scenes)), []
    for axes, scene in zip(tiles, scenes, strict=True):
        heads = model.adapter.run_heads(scene.features, scene.samples)
        rois = model.adapter.read_rois(heads, model.num_rois)
        boxes, (scores, labels) = rois.refined[0], rois.scores[0, :, :-1].max(-1)
        if neck.stage == 'rpn':
            boxes, scores = rois.proposals.boxes[0], rois.proposals.scores[0]
        order = scores.argsort(descending=True)
        best = order[rois.proposals.valid[0, order]][:SHOWN_PROPOSALS]
        boxes, colours = boxes[best], list(map(colour_of, labels[best].tolist()))
        seen += labels[best].tolist()
        axes.imshow(scene.rgb // 3 * 2)
        axes.add_collection(_outlines(boxes, colours), False)
        centres = boxes.view(-1, 2, 2).mean(1).cpu().numpy()
        edges = neck.graph.adjacency(boxes).triu(1).cpu().numpy()
        pairs = np.argwhere(edges >= MIN_EDGE)
        whites = [(1, 1, 1, min(edges[one, other], 1)) for one, other in pairs]
        axes.add_collection(LineCollection(list(centres[pairs]), colors=whites), False)
        axes.scatter(*centres.T, s=8, c=colours, zorder=3)
    return _pixels(figure, classes, seen)


def features_picture(
    embeddings: Tensor, labels: np.ndarray, is_target: np.ndarray, classes: Sequence[str]
) -> np.ndarray:
    """One PCA of ``embeddings`` [N, D], coloured by domain and then by class."""
    # Directions alone: otherwise the first axis is only how strongly the head responds.
    directions = torch.nn.functional.normalize(embeddings).cpu().numpy()
    left, values, _ = np.linalg.svd(directions - directions.mean(0), full_matrices=False)
    points, kept = (left * values)[:, :2], (values[:2] ** 2).sum() / max((values**2).sum(), 1e-12)
    titles = [
        'By domain: source in black dots, target in red crosses',
        f'By class. {len(points)} objects; the two axes hold {kept:.0%} of the variance',
    ]
    figure, tiles = _sheet(titles, 2, 0.72)
    colourings = np.where(is_target, 'crimson', 'black'), np.array(list(map(colour_of, labels)))
    for axes, colours in zip(tiles, colourings, strict=True):
        for rows, marker in ((~is_target, '.'), (is_target, 'x')):
            axes.scatter(*points[rows].T, c=list(colours[rows]), marker=marker)
    return _pixels(figure, classes, labels)
