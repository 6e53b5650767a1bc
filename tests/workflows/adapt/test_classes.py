"""Keeping, adding and checking the classes of the user's model."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from mmda.config import load_config
from mmda.datasets import Box, ImageRecord, ImageSet
from mmda.deploy.stock import build_detector, stock_model
from mmda.engine import load_checkpoint
from mmda.errors import UserError
from mmda.evaluation.boxes import Detections
from mmda.nesting import nested_dicts
from mmda.pseudo_labeling.thresholds import select_boxes
from mmda.workflows.adapt import initial_checkpoint
from mmda.workflows.adapt.data import Labelled
from mmda.workflows.adapt.kept_classes import remove_conflicting_boxes
from tests.workflows.adapt.stock_models import CLASSES, write_model

LEFT, RIGHT, FAR = (0, 0, 10, 10), (20, 0, 30, 10), (50, 0, 60, 10)


def detections(*rows):
    return Detections(*map(np.array, zip(*rows, strict=True)))


def predictor_of(found):
    return SimpleNamespace(
        classes=('car', 'bus'), detect=lambda images: [(i, found) for i in images]
    )


def test_sure_boxes_are_labels_and_unsure_ones_are_ignored_unless_they_hide_an_object():
    image = ImageRecord('', 1, 1, (Box('a', LEFT),))
    found = detections(
        (LEFT, 0.9, 1),  # a true object of another class
        (RIGHT, 0.5, 1),
        ((-5, 0, 15, 20), 0.3, 1),
        (FAR, 0.3, 2),
        ((70, 0, 80, 10), 0.05, 2),
    )
    boxes = remove_conflicting_boxes(select_boxes(found, np.full(3, 0.4), 'abc'), image)
    assert [box[:3] for box in boxes] == [('b', RIGHT, False), ('c', FAR, True)]


def test_a_score_lets_through_a_share_of_the_true_count():
    image = ImageRecord('', 1, 1, (Box('car', LEFT),) * 5 + (Box('car', LEFT, ignore=True),) * 9)
    found = detections((LEFT, 1, 1), *((LEFT, n / 32, 0) for n in range(10)))
    assert (
        initial_checkpoint.compute_teacher_threshold(predictor_of(found), [image] * 2, 0.7)
        == 6 / 32
    )  # the seventh of twenty


@pytest.mark.parametrize(
    ('labels', 'score', 'listed', 'said'),
    [
        ((0, 1), 0.9, ('bus', 'car'), None),
        ((1, 0), 0.9, ('car', 'bus'), "'car' with the output that it calls 'bus'"),
        ((0, 1), 0.1, ('car', 'bus'), None),
        ((0, 1), 0.1, ('bus', 'car'), 'either may be right'),
    ],
)
def test_with_no_training_file_the_model_shows_its_order(
    monkeypatch, tmp_path, labels, score, listed, said
):
    for name in ('is_training_file_gone', 'is_order_assumed'):
        monkeypatch.setattr(initial_checkpoint.output_classes, name, lambda *_: True)
    images = [ImageRecord('', 1, 1, (Box('car', LEFT), Box('bus', RIGHT)))] * 6
    (file := tmp_path / 'a.json').write_text(
        json.dumps(dict(categories=[dict(name=n) for n in listed]))
    )
    dataset = dict(path=[dict(format='coco', labels=str(file))])
    source = Labelled(ImageSet('coco', listed, images), dataset, listed)
    predictor = predictor_of(detections((LEFT, score, labels[0]), (RIGHT, score, labels[1])))
    refusal = None
    try:
        initial_checkpoint.check_class_order(
            predictor, None, SimpleNamespace(path='mine.pth'), source
        )
    except UserError as error:
        refusal = str(error)
    assert said in refusal if said else refusal is None


@pytest.mark.parametrize('kind', ['MaskRCNN', 'RetinaNet', 'FCOS'])
@torch.no_grad()
def test_added_classes_leave_the_others_outputs_as_they_were(tmp_path, kind):
    config, weights = write_model(kind, tmp_path)
    settings, checkpoint = stock_model(load_config(config)), load_checkpoint(weights)
    old = build_detector(settings, checkpoint)
    for part in nested_dicts(settings):
        part.update({'num_classes': 6} if 'num_classes' in part else {})
    grown = initial_checkpoint.starting_checkpoint(
        checkpoint, build_detector(settings), 4, (*CLASSES, 'a', 'b')
    )
    new = build_detector(settings, grown)

    if kind == 'MaskRCNN':
        rois = torch.randn(3, 16, 7, 7)
        (scores, boxes), (more, more_boxes) = (m.roi_head.bbox_head(rois) for m in (old, new))
        torch.testing.assert_close(more[:, [0, 1, 2, 3, 6]], scores)
        torch.testing.assert_close(more_boxes[:, :16], boxes)
        torch.testing.assert_close(
            new.roi_head.mask_head(rois)[:, :4], old.roi_head.mask_head(rois)
        )
        assert more.softmax(1)[:, 4:6].max() < 0.01
    else:
        features = [torch.randn(1, 16, 4, 4)] * 5
        scores, more = (model.bbox_head(features)[0][0] for model in (old, new))
        more = more.unflatten(1, (-1, 6))
        torch.testing.assert_close(more[:, :, :4], scores.unflatten(1, (-1, 4)))
        assert more[:, :, 4:].sigmoid().max() < 0.01
