"""pycocotools as the judge of our figures."""

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def coco_precision(images, num_classes):
    """The AP [10, K] from IoU 0.5 to 0.95 of (detections, truth) pairs."""

    def entries(side, key, column):
        for image_id, pair in enumerate(images):
            part = pair[side]
            rows = part.boxes.tolist(), part.labels.tolist(), getattr(part, column).tolist()
            for (x1, y1, x2, y2), label, value in zip(*rows, strict=True):
                box = dict(bbox=[x1, y1, x2 - x1, y2 - y1], area=(x2 - x1) * (y2 - y1))
                yield dict(image_id=image_id, category_id=label, **box, **{key: value})

    truth = COCO()
    truth.dataset = dict(
        info={},
        images=[dict(id=number) for number in range(len(images))],
        categories=[dict(id=label) for label in range(num_classes)],
        annotations=[dict(e, id=i) for i, e in enumerate(entries(1, 'iscrowd', 'ignored'), 1)],
    )
    truth.createIndex()
    reference = COCOeval(truth, truth.loadRes(list(entries(0, 'score', 'scores'))), 'bbox')
    reference.params.maxDets = [100, 300, 1000]  # CocoMetric's
    reference.evaluate()
    reference.accumulate()
    return 100 * reference.eval['precision'][:, :, :, 0, -1].mean(axis=1)
