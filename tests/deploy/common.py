import json

import cv2
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from mmda.cli.main import main
from mmda.deploy.predictor import Predictor
from mmda.evaluation.boxes import Truth

SIZES = (200, 110), (90, 150), (200, 110), (61, 47)


def write_pictures(folder, sizes=SIZES):
    """Smooth noise of each (width, height), so that no two places score alike."""
    folder.mkdir(parents=True, exist_ok=True)
    generator, paths = np.random.default_rng(0), []
    for number, size in enumerate(sizes):
        paths.append(folder / f'{number}.png')
        noise = generator.integers(0, 256, (12, 12, 3), np.uint8)
        cv2.imwrite(str(paths[-1]), cv2.resize(noise, size))
    return paths


def assert_same(found, expected):
    assert len(np.unique(expected.scores)) > 3
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
    # Rounding decides the order of scores that nearly tie, so each is paired with its nearest box.
    costs = np.abs(expected.boxes[:, None] - found.boxes).max(2)
    costs += 1e6 * (np.abs(expected.scores[:, None] - found.scores) > 1e-4)
    costs += expected.labels[:, None] != found.labels
    found = found[linear_sum_assignment(costs)[1]]
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.02)


def write_labels(weights, folder):
    """Pictures and ``labels.json``, whose boxes are every other detection, a little moved.

    Returns the (detections, truth) pairs. The file lists the classes backwards.
    """
    predictor, generator = Predictor.open(weights), np.random.default_rng(0)
    images, annotations, pairs = [], [], []
    for number, (path, found) in enumerate(predictor.detect(write_pictures(folder, 3 * SIZES))):
        width, height = SIZES[number % len(SIZES)]
        images.append(dict(id=number, file_name=path.name, width=width, height=height))
        boxes = found.boxes[::2] + generator.uniform(-1, 1, found.boxes[::2].shape)
        boxes = boxes.clip(0, [width, height] * 2).round(1)
        large = (boxes[:, 2:] - boxes[:, :2] > 3).all(1)
        truth = Truth(boxes[large], found.labels[::2][large], np.arange(large.sum()) == 3)
        pairs.append((found, truth))
        for box, label, crowd in zip(truth.boxes, truth.labels, truth.ignored, strict=True):
            entry = dict(image_id=number, category_id=9 - int(label), iscrowd=int(crowd))
            bbox = [*box[:2], *(box[2:] - box[:2])]
            annotations.append(dict(entry, id=len(annotations) + 1, bbox=bbox))
    categories = [dict(id=9 - k, name=name) for k, name in enumerate(predictor.classes)][::-1]
    document = dict(images=images, annotations=annotations, categories=categories)
    (folder / 'labels.json').write_text(json.dumps(document))
    return pairs


def write_video(path, count, size=(160, 96)):
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*'mp4v'), 10, size)
    scene = cv2.resize(np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8), size)
    for number in range(count):
        video.write(np.roll(scene, number, 1))
    video.release()
    return path


def run(*words):
    main(list(map(str, words)))


def refusal(capsys, *words):
    with pytest.raises(SystemExit) as stop:
        run(*words)
    assert stop.value.code == 1
    return capsys.readouterr().err
