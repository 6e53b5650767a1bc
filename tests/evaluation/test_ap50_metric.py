import json
import multiprocessing

import numpy as np
import pytest
import torch
from mmdet.evaluation.functional import eval_map
from mmengine.dataset import DefaultSampler
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmda.datasets import LabelledDataset
from mmda.errors import UserError
from mmda.evaluation import AP50Metric
from tests.datasets.exports import coco_document, write_coco

CLASSES = ('car', 'person', 'bus')
VARIANTS = ('coco', 'voc', 'voc07')
LEFT, RIGHT, NOWHERE = [0, 0, 10, 10], [20, 0, 30, 10], [50, 50, 60, 60]


def instances(boxes, labels=None, **fields):
    return dict(
        bboxes=torch.tensor(np.array(boxes), dtype=torch.float32).reshape(-1, 4),
        labels=torch.tensor([0] * len(boxes) if labels is None else labels, dtype=torch.long),
        **{key: torch.tensor(value, dtype=torch.float32) for key, value in fields.items()},
    )


def sample(truth, detections, ignored=(), **tags):
    """Cars only; the detections in falling order of score."""
    return dict(
        gt_instances=instances(truth),
        ignored_instances=instances(ignored),
        pred_instances=instances(detections, scores=np.linspace(0.9, 0.1, len(detections))),
        **tags,
    )


def score(samples, variant='coco', size=None):
    metric = AP50Metric(variant)
    metric.dataset_meta = dict(classes=CLASSES)
    metric.process(None, samples)
    return metric.evaluate(size or len(samples))


def random_samples(count):
    generator = np.random.default_rng(0)
    samples = []
    for _ in range(count):
        corners = generator.uniform(0, 100, (generator.integers(0, 10), 2))
        boxes = np.hstack([corners, corners + generator.uniform(15, 40, corners.shape)])
        labels = generator.integers(0, 3, len(boxes))
        ignored = generator.random(len(boxes)) < 0.2
        guesses = np.repeat(boxes, 2, axis=0) + generator.uniform(-7, 7, (2 * len(boxes), 4))
        samples.append(
            dict(
                gt_instances=instances(boxes[~ignored], labels[~ignored]),
                ignored_instances=instances(boxes[ignored], labels[ignored]),
                pred_instances=instances(
                    guesses, np.repeat(labels, 2), scores=generator.random(len(guesses))
                ),
            )
        )
    return samples


def test_coco_variant_equals_pycocotools():
    samples = random_samples(30)

    def entries(key, **fields):
        for image_id, item in enumerate(samples):
            for row, (x1, y1, x2, y2) in enumerate(item[key]['bboxes'].tolist()):
                yield dict(
                    image_id=image_id,
                    category_id=int(item[key]['labels'][row]),
                    bbox=[x1, y1, x2 - x1, y2 - y1],
                    area=(x2 - x1) * (y2 - y1),
                    score=float(item[key]['scores'][row]) if 'scores' in item[key] else None,
                    **fields,
                )

    annotations = [*entries('gt_instances', iscrowd=0), *entries('ignored_instances', iscrowd=1)]
    truth = COCO()
    truth.dataset = dict(
        info={},
        images=[dict(id=number) for number in range(len(samples))],
        categories=[dict(id=label) for label in range(3)],
        annotations=[dict(item, id=number) for number, item in enumerate(annotations, start=1)],
    )
    truth.createIndex()
    reference = COCOeval(truth, truth.loadRes(list(entries('pred_instances'))), 'bbox')
    reference.evaluate(), reference.accumulate(), reference.summarize()
    by_class = 100 * reference.eval['precision'][0, :, :, 0, -1].mean(axis=0)
    assert 0.2 < reference.stats[1] < 0.8
    assert list(score(samples).values()) == pytest.approx([100 * reference.stats[1], *by_class])


@pytest.mark.parametrize('variant, mode', [('voc', 'area'), ('voc07', '11points')])
def test_voc_variants_equal_mmdet(variant, mode):
    samples = random_samples(30)
    detections, annotations = [], []
    for item in samples:
        found = item['pred_instances']
        rows = torch.column_stack([found['bboxes'], found['scores']])
        detections.append([rows[found['labels'] == label].numpy() for label in range(3)])
        annotations.append(
            {
                key + suffix: value.numpy()
                for suffix, kind in (('', 'gt_instances'), ('_ignore', 'ignored_instances'))
                for key, value in item[kind].items()
            }
        )
    mean, classes = eval_map(detections, annotations, eval_mode=mode, logger='silent', nproc=1)
    expected = [100 * ap for ap in (mean, *(result['ap'] for result in classes))]
    assert list(score(samples, variant).values()) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    'variant, expected',
    [('coco', (51 + 50 * 2 / 3) / 101), ('voc', (1 + 2 / 3) / 2), ('voc07', (6 + 5 * 2 / 3) / 11)],
)
def test_hit_miss_hit(variant, expected):
    metrics = score([sample([LEFT, RIGHT], [LEFT, NOWHERE, RIGHT])], variant)
    # Classes without a true box have no figure.
    assert metrics == pytest.approx(
        {'target/AP50': 100 * expected, 'target/AP50_car': 100 * expected}
    )


@pytest.mark.parametrize('variant', VARIANTS)
@pytest.mark.parametrize(
    'item, expected',
    [
        (sample([LEFT], []), 0),
        (sample([LEFT], [[0, 0, 10, 4.9]]), 0),  # a pixel added to each side would make it a hit
        (sample([LEFT], [[0, 0, 10, 5.1]]), 100),
        (sample([LEFT], [RIGHT, LEFT], ignored=[RIGHT]), 100),
    ],
)
def test_edges(variant, item, expected):
    assert score([item], variant)['target/AP50'] == pytest.approx(expected)


def test_domains_are_scored_apart():
    metrics = score([sample([LEFT], [LEFT], domain='source'), sample([LEFT], [NOWHERE])])
    assert metrics == pytest.approx(
        {'target/AP50': 0, 'target/AP50_car': 0, 'source/AP50': 100, 'source/AP50_car': 100}
    )


def test_annotation_id_zero_scores_like_any_other(tmp_path):
    document = coco_document()
    document['annotations'][0]['id'] = 0
    pipeline = [dict(type=f'mmdet.{name}') for name in ('LoadAnnotations', 'PackDetInputs')]
    dataset = LabelledDataset(str(write_coco(tmp_path, document=document)), pipeline=pipeline)
    samples = [dataset[index]['data_samples'].to_dict() for index in range(2)]
    for item in samples:
        truth = item['gt_instances']
        item['pred_instances'] = dict(truth, scores=torch.ones(len(truth['labels'])))
    assert score(samples)['target/AP50'] == pytest.approx(100)


def test_protocol_is_printed_with_the_result(monkeypatch):
    lines = []
    monkeypatch.setattr('mmda.evaluation.ap50_metric.print_log', lambda x, _: lines.append(x))
    metric = AP50Metric('voc07')
    metric.dataset_meta = dict(classes=CLASSES, protocol=dict(fog_level='0.01'))
    metric.process(None, [sample([LEFT], [LEFT])])
    metric.evaluate(1)
    assert metric.protocol == dict(variant='voc07', iou=0.5, fog_level='0.01')
    assert lines == ['target AP50 100.0 on 1 images (variant voc07, iou 0.5, fog_level 0.01)']


def test_mistakes_are_named():
    with pytest.raises(UserError, match='Use coco, voc, voc07'):
        AP50Metric('voc12')
    with pytest.raises(UserError, match='LoadAnnotations'):
        score([{**sample([], []), 'gt_instances': {}}])
    with pytest.raises(UserError, match='no box to score'):
        score([sample([], [LEFT])])


def score_on_rank(rank, folder):
    torch.distributed.init_process_group('gloo', f'file://{folder}/store', rank=rank, world_size=2)
    samples = random_samples(7)
    for round_up in (True, False):
        share = [samples[i] for i in DefaultSampler(samples, shuffle=False, round_up=round_up)]
        (folder / f'{rank}-{round_up}.json').write_text(json.dumps(score(share, size=7)))


def test_two_ranks_count_each_image_once(tmp_path, monkeypatch):
    monkeypatch.setenv('GLOO_SOCKET_IFNAME', 'lo')
    context = multiprocessing.get_context('fork')
    ranks = [context.Process(target=score_on_rank, args=(r, tmp_path), daemon=True) for r in (0, 1)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(120)
    results = [json.loads(file.read_text()) for file in tmp_path.glob('*.json')]
    assert results == [score(random_samples(7))] * 4
