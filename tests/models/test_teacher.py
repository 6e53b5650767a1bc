"""The teacher inside a detector: its average, what it sees, and what the student learns from it."""

import copy

import pytest
import torch
from mmengine.structures import InstanceData

from mmda.errors import UserError
from tests.models.common import (
    NECKS,
    PLAIN_VIEW,
    assert_same_boxes,
    assert_same_terms,
    at_iteration,
    batch,
    build,
    detector,
    losses_of,
    model_config,
    ready,
    same_samples,
    teacher,
    total,
    train,
)


def stock_detector(weights):
    """MMDetection's own Faster R-CNN, with ``weights``."""
    config = model_config(type='FasterRCNN')
    for key in ('fast', 'burn_in', 'ramp'):
        config.pop(key, None)
    model = ready(config)
    model.load_state_dict({key: weights[key] for key in model.state_dict()})
    return model


def drifted(**parts):
    """A detector whose student has moved away from its teacher."""
    model = detector(**parts)
    train(model, [batch()] * 2)
    at_iteration(10**9)
    return model


@pytest.mark.parametrize(
    ('iteration', 'burn_in', 'share'), [(0, 10, 0.9), (8, 10, 0.5), (999, 1000, 0.1), (0, 0, 0.1)]
)
def test_weights_and_batch_norm_statistics_follow_the_students(iteration, burn_in, share):
    model = drifted(self_training=teacher('soft', decay=0.9), backbone__norm_eval=False)
    model.burn_in = burn_in
    before = copy.deepcopy(model.state_dict())
    model.ema_update(iteration)
    after = model.state_dict()
    keys = [key for key, value in model.student.state_dict().items() if value.is_floating_point()]
    for key in keys:
        expected = (1 - share) * before[key] + share * before[f'student.{key}']
        torch.testing.assert_close(after[key], expected, rtol=1e-6, atol=1e-7)
    moved = {key.rpartition('.')[2] for key in keys if not torch.equal(before[key], after[key])}
    assert moved == {'weight', 'bias', 'running_mean', 'running_var'}


def test_a_loss_leaves_the_teacher_where_it_is():
    model = drifted(self_training=teacher('soft', decay=0.5), backbone__norm_eval=False)
    before = copy.deepcopy(model.teacher.state_dict())
    losses_of(model, batch())
    torch.testing.assert_close(model.teacher.state_dict(), before, rtol=0, atol=0)


def test_necks_never_see_the_targets_masks():
    seen, views = {}, []
    for ratio in (0, 1):
        options = teacher('hard', view=dict(mask_ratio=ratio))
        model = detector(self_training=options, adaptation=NECKS)
        model.student.backbone.register_forward_pre_hook(lambda _, inputs: views.extend(inputs))
        torch.manual_seed(0)
        losses = losses_of(model, batch())
        seen[ratio] = {key: v for key, v in losses.items() if key.partition('.')[0] in NECKS}
    assert_same_terms(seen[1], seen[0])
    assert [image.any().item() for image in views[1]] == [True, True, False]


def test_the_teacher_is_never_trained_and_is_what_is_evaluated():
    model = drifted(self_training=teacher('soft'), backbone__norm_eval=False)
    trained = [name for name, parameter in model.named_parameters() if parameter.grad is not None]
    assert trained and all(name.startswith('student.') for name in trained)
    assert not model.teacher.backbone.layer2.training and model.student.backbone.layer2.training

    found, expected, students = (
        [sample.pred_instances for sample in one.eval().test_step(batch())]
        for one in (model, *map(stock_detector, (model.state_dict(), model.student.state_dict())))
    )
    assert_same_boxes(found, expected)
    with pytest.raises(AssertionError):
        assert_same_boxes(found, students)


@pytest.mark.parametrize('start', ['initialisation', 'stock checkpoint'])
def test_teacher_and_student_start_alike(start):
    model, baseline = build(model_config(self_training=teacher('soft'))), build(model_config())
    for one in (model, baseline):
        torch.manual_seed(1)
        one.init_weights()
    if start == 'stock checkpoint':
        baseline = detector()
        model.load_state_dict(baseline.state_dict(), strict=False)
    weights = model.state_dict()
    for key, value in baseline.state_dict().items():
        assert torch.equal(weights[key], value) and torch.equal(weights[f'student.{key}'], value)


def test_a_checkpoint_keeps_teacher_and_student_apart():
    weights = drifted(self_training=teacher('soft')).state_dict()
    model = detector(self_training=teacher('soft'))
    model.load_state_dict(weights)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


@pytest.mark.parametrize(('objective', 'iteration'), [('soft', 5), ('soft', 4), (None, 5)])
def test_each_backbone_runs_once_on_its_own_view(objective, iteration):
    model, seen = detector(self_training=teacher(objective), burn_in=5), {}
    for name, one in (('teacher', model.teacher), ('student', model.student)):
        calls = seen[name] = []
        one.backbone.register_forward_pre_hook(lambda _, inputs, calls=calls: calls.extend(inputs))
    at_iteration(iteration)
    losses_of(model, batch())

    weak = model.data_preprocessor(batch(), True)['inputs']
    teaching = objective is not None and iteration >= 5
    torch.testing.assert_close(seen['teacher'], [weak[1:]] if teaching else [])
    (strong,) = seen['student']
    assert len(strong) == (2 if teaching else 1)
    assert all(not torch.allclose(*views, atol=0.01) for views in zip(strong, weak, strict=False))


def test_hard_labels_are_the_teachers_confident_detections_under_the_stock_losses():
    data = batch(target=[(64, 96), (64, 96)])
    weights = drifted(self_training=teacher('hard')).state_dict()
    target = {key: values[1:] for key, values in copy.deepcopy(data).items()}
    with torch.no_grad():
        found = stock_detector(weights).eval().test_step(copy.deepcopy(target))
    scores = torch.cat([sample.pred_instances.scores for sample in found]).sort().values
    threshold = scores[len(scores) // 2 :][:2].mean().item()
    confident = [each.pred_instances[each.pred_instances.scores >= threshold] for each in found]
    student = stock_detector({key.removeprefix('student.'): v for key, v in weights.items()})

    options = dict(threshold=threshold, weight=0.5, decay=1, view=PLAIN_VIEW)
    model = detector(self_training=teacher('hard', **options))
    model.load_state_dict({k: v for k, v in weights.items() if 'self_training' not in k}, False)
    given = []
    model.self_training.labeller.register_forward_hook(lambda *call: given.extend(call[2].objects))
    with same_samples():
        losses = losses_of(model, data)
        # These very boxes: anchors inside a box tie in IoU, and its last bit decides which match.
        for sample, boxes in zip(target['data_samples'], given, strict=True):
            sample.gt_instances = InstanceData(bboxes=boxes.bboxes, labels=boxes.labels)
        expected = losses_of(student, target)

    assert_same_boxes(given, confident)
    del expected['acc']
    assert_same_terms({key: 2 * losses[f'teacher.{key}'] for key in expected}, expected)
    labels = torch.cat([sample.gt_instances.labels for sample in target['data_samples']])
    assert 0 < len(labels) < len(scores)
    logged = [losses[f'teacher.labels.{k}'].item() for k in range(4)]
    assert logged == (labels.bincount(minlength=4) / 2).tolist()


@pytest.mark.parametrize('objective', ['hard', 'soft'])
def test_without_regression_the_target_teaches_classes_alone(objective):
    losses = losses_of(detector(self_training=teacher(objective, regress=False)), batch())
    taught = {key for key in losses if key.startswith('teacher.loss')}
    assert taught == {'teacher.loss_rpn_cls', 'teacher.loss_cls'}


@pytest.mark.parametrize('objective', ['hard', 'soft'])
def test_a_teacher_that_finds_nothing_still_gives_finite_losses(objective):
    model = detector(self_training=teacher(objective), test_cfg__rcnn__score_thr=1.0)
    losses = losses_of(model, batch())
    assert losses['teacher.labels'] == 0 and total(losses).isfinite()


def test_an_unknown_objective_is_named():
    with pytest.raises(UserError, match='medium'):
        detector(self_training=teacher('medium'))
