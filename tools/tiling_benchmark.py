"""Compares a model's AP50 on single images with that on 4 x 4 mosaics of them, tiled and whole."""

import argparse
from collections import Counter
from collections.abc import Sequence

import numpy as np

from mmda.apis import Predictor
from mmda.datasets import ImageRecord, read_labels
from mmda.datasets.images import read_image
from mmda.evaluation.boxes import Detections, Truth
from mmda.evaluation.matching import match

GRID = 4
EDGE_MARGIN = 4  # pixels


def build_mosaic(images: Sequence[ImageRecord], classes: Sequence[str]) -> tuple[np.ndarray, Truth]:
    """Return the pixels and the ground truth of ``GRID`` rows of ``GRID`` images of one size."""
    pixels = [read_image(image.path) for image in images]
    rows = [np.hstack(pixels[start : start + GRID]) for start in range(0, GRID**2, GRID)]
    parts = [Truth.of(image, classes) for image in images]
    for index, (image, part) in enumerate(zip(images, parts, strict=True)):
        part.boxes += [index % GRID * image.width, index // GRID * image.height] * 2
    columns = (np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0]))
    return np.vstack(rows), Truth(*columns)


def ignore_edge_objects(truth: Truth, size: tuple[int, int]) -> Truth:
    """Ignore the objects at the edge of a single image, which in a mosaic abut another image."""
    offsets = (truth.boxes + EDGE_MARGIN) % np.tile(size, 2)
    return Truth(truth.boxes, truth.labels, truth.ignored | (offsets < 2 * EDGE_MARGIN).any(1))


def compute_ap50(results: list[tuple[Detections, Truth]], num_classes: int) -> float:
    return float(np.nanmean(match(results, num_classes).average_precision()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('model', help='a checkpoint, work dir or export')
    parser.add_argument('data', help='labelled images; those of the most common size are used')
    args = parser.parse_args()
    predictor, images = Predictor.open(args.model).with_tile_size(0), read_labels(args.data).images
    [(size, _)] = Counter((image.width, image.height) for image in images).most_common(1)
    images = [image for image in images if (image.width, image.height) == size]
    images = images[: len(images) // GRID**2 * GRID**2]
    classes, tiled = predictor.classes, predictor.with_tile_size(max(size))

    results = {'single images': [(d, Truth.of(i, classes)) for i, d in predictor.detect(images)]}
    for start in range(0, len(images), GRID**2):
        pixels, truth = build_mosaic(images[start : start + GRID**2], classes)
        for name, model in (('mosaics, tiled', tiled), ('mosaics, whole', predictor)):
            [(_, detections)] = model.detect([pixels])
            results.setdefault(name, []).append((detections, truth))
    print(f'{len(images)} images of {size[0]} x {size[1]}: AP50; AP50 without objects at an edge')
    for name, pairs in results.items():
        inner = [(detections, ignore_edge_objects(truth, size)) for detections, truth in pairs]
        ap50s = (compute_ap50(scored, len(classes)) for scored in (pairs, inner))
        print('{}: {:.1f}; {:.1f}'.format(name, *ap50s))


if __name__ == '__main__':
    main()
