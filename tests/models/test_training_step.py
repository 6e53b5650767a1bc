"""The step of ``DomainAdaptiveRCNN``, on the streets detector made tiny."""

from unittest import mock

import pytest
import torch

from mmda.errors import UserError
from mmda.models.fast import FastRoIHead, FastRPNHead, roi_align, sampling
from mmda.models.necks import GlobalAlignmentNeck
from tests.models.common import (
    MAP_NECKS,
    METHODS,
    NECKS,
    SIZE,
    add_pseudo_labels,
    assert_same,
    assert_same_boxes,
    assert_same_terms,
    at_iteration,
    batch,
    detector,
    gradients,
    losses_of,
    same_samples,
    teacher,
    total,
    train,
)

EVERYTHING = dict(adaptation=NECKS, self_training=teacher('soft'))
BATCHES = {
    '1+1': {},
    '2+2': dict(source=[SIZE] * 2, target=[SIZE] * 2),
    '1+3': dict(target=[SIZE] * 3),
    'different sizes': dict(source=[(37, 90), (70, 41)], target=[(100, 33)]),
    'no boxes': dict(num_boxes=0, num_ignored=0),
    'one image without boxes': dict(source=[SIZE] * 2, num_boxes=[0, 5]),
}


def assert_trains(model, data):
    """Without a gradient for each weight, distributed training would stop."""
    weights = train(model, [data])
    assert all(value.isfinite().all() for value in weights.values())
    assert [n for n, p in model.named_parameters() if p.requires_grad and p.grad is None] == []


@pytest.mark.parametrize('method', METHODS)
@pytest.mark.parametrize('classes', [1, 4])
def test_every_shipped_method_trains_on_every_kind_of_batch(method, classes):
    model = detector(method, roi_head__bbox_head__num_classes=classes)
    for options in BATCHES.values() if classes > 1 else [{}]:
        assert_trains(model, add_pseudo_labels(model, batch(**options, num_classes=classes)))


@pytest.mark.parametrize('name', BATCHES)
@pytest.mark.parametrize('fast', [True, False], ids=['fast', 'stock'])
def test_all_parts_train_together(name, fast):
    model = detector(adaptation=NECKS, self_training=teacher('hard'), fast=fast)
    assert_trains(model, batch(**BATCHES[name]))


def on_a_grid(detect):
    """Anchors that hold a whole box tie for it, and rounding in its corners would pick one."""

    def rounded(*args):
        found = detect(*args)
        found.boxes = (found.boxes * 8).round() / 8
        return found

    return rounded


@pytest.mark.parametrize('objective', ['hard', 'soft'])
def test_the_switch_to_stock_heads_changes_no_checkpoint_loss_gradient_or_detection(objective):
    parts = dict(adaptation=NECKS, self_training=teacher(objective))
    fast, stock = detector(**parts), detector(**parts, fast=False)
    for model, expected in ((fast, True), (stock, False)):
        assert isinstance(model.student.rpn_head, FastRPNHead) == expected
        assert isinstance(model.student.roi_head, FastRoIHead) == expected
    data = batch(**BATCHES['different sizes'])
    fast.load_state_dict(train(stock, [data]))
    stock.load_state_dict(train(fast, [data]))

    outcomes = []
    for model in (fast, stock):
        at_iteration(5)
        model.adapter.detect = on_a_grid(model.adapter.detect)
        torch.manual_seed(0)
        with same_samples():
            outcomes.append(losses_of(model, data))
    assert_same_terms(*outcomes)
    assert_same(*map(total, outcomes), fast.parameters(), stock.parameters(), tolerance=1e-3)
    found = [model.eval().test_step(batch()) for model in (fast, stock)]
    assert_same_boxes(*([sample.pred_instances for sample in samples] for samples in found))


def test_a_burn_in_is_the_baselines_training_exactly():
    batches = [batch(target=[(96, 128)], seed=seed) for seed in range(2)]
    baseline = train(detector(), [batch(target=(), seed=seed) for seed in range(2)])
    model = detector(adaptation=NECKS, burn_in=2)
    weights = train(model, batches)
    assert all(torch.equal(weights[key], value) for key, value in baseline.items())
    assert all(parameter.grad is None for parameter in model.adaptation.parameters())
    at_iteration(2)
    assert 'rpn.loss' in losses_of(model, batches[0])


def test_a_ramp_scales_the_gradient_into_the_detector_but_not_the_necks_own():
    found = {}
    for iteration in (10, 13, 99):
        model = detector(adaptation=NECKS, burn_in=10, ramp=3)
        at_iteration(iteration)
        loss = total({key: v for key, v in losses_of(model, batch()).items() if '.' in key})
        found[iteration] = [
            torch.cat([g.flatten() for g in gradients(loss, part.parameters())])
            for part in (model.student.backbone, model.adaptation)
        ]
    assert found[10][0].any()
    torch.testing.assert_close([4 * found[10][0], found[10][1]], found[13])
    torch.testing.assert_close(found[13], found[99])


def test_necks_change_neither_the_detection_losses_nor_the_detections():
    plain = detector()
    early = dict(type='GlobalAlignmentNeck', layers=['backbone.0'])  # not among `out_indices`
    adapted = detector(adaptation={**NECKS, 'early': early, 'off': None})
    assert (adapted.spec.channels['backbone.0'], adapted.spec.strides['backbone.0']) == (8, 4)
    with same_samples():
        expected, losses = losses_of(plain, batch(target=())), losses_of(adapted, batch())
    assert_same_terms({key: losses[key] for key in expected}, expected)
    found = [model.eval().test_step(batch()) for model in (adapted, plain)]
    assert_same_boxes(*([sample.pred_instances for sample in samples] for samples in found))


def test_necks_are_told_each_images_own_size():
    model, steps = detector(adaptation=MAP_NECKS), []
    model.adaptation['image'].register_forward_pre_hook(lambda _, inputs: steps.extend(inputs))
    losses_of(model, batch([(33, 96)], [(64, 40)]))
    valid = steps[0].maps['backbone.1'].valid
    assert valid.shape == (2, 8, 12) and valid.sum((1, 2)).tolist() == [5 * 12, 8 * 5]


def test_a_pipelines_padding_is_not_image():
    model, steps, data = detector(adaptation=MAP_NECKS), [], batch()
    data['data_samples'][1].set_metainfo(dict(unpadded_shape=(24, 40)))
    model.adaptation['image'].register_forward_pre_hook(lambda _, inputs: steps.extend(inputs))
    losses_of(model, data)
    assert steps[0].maps['backbone.1'].valid.sum((1, 2)).tolist() == [8 * 12, 3 * 5]


def test_ignored_regions_are_not_background_for_the_attention():
    losses = {}
    for name, corner in (('none', 0), ('everything', 1000)):
        data = batch(num_boxes=0, num_ignored=int(corner > 0))
        data['data_samples'][0].ignored_instances.bboxes[:] = torch.tensor([0, 0, corner, corner])
        terms = losses_of(detector(adaptation=MAP_NECKS), data)
        losses[name] = terms['category.backbone.1.loss_similarity']
    assert losses['none'] > 0 == losses['everything']


def test_a_necks_default_layers_are_tapped():
    class EarlyNeck(GlobalAlignmentNeck):
        def __init__(self, detector, layers=('backbone.0',)):
            super().__init__(detector, layers)

    losses = losses_of(detector(adaptation=dict(early=dict(type=EarlyNeck))), batch())
    assert losses['early.backbone.0.loss'] > 0


def test_the_order_of_necks_changes_nothing():
    forwards = detector(adaptation=NECKS)
    backwards = detector(adaptation=dict(reversed(NECKS.items())))
    backwards.load_state_dict(forwards.state_dict())
    with same_samples():
        assert_same_terms(losses_of(backwards, batch()), losses_of(forwards, batch()))


def test_labelled_target_images_train_as_source_images_do_once_the_burn_in_has_ended():
    model, as_source, mixed = detector(burn_in=1), batch([SIZE] * 2, ()), batch([SIZE] * 2)
    mixed['data_samples'][1].set_metainfo(dict(domain='target', labelled=True))
    with same_samples():
        assert_same_terms(losses_of(model, mixed), losses_of(model, as_source))
        at_iteration(0)
        assert_same_terms(losses_of(model, mixed), losses_of(model, batch(target=())))


def test_a_teacher_needs_no_source_and_necks_do():
    model = detector(self_training=teacher('hard'))
    assert_trains(model, batch(source=()))
    assert all(key.startswith('teacher.') for key in losses_of(model, batch(source=())))
    with pytest.raises(UserError, match='no source images'):
        losses_of(detector(**EVERYTHING), batch(source=()))


def test_frozen_norm_keeps_the_statistics():
    for frozen in (True, False):
        model = detector(backbone__norm_eval=False, frozen_norm=frozen)
        before = model.student.backbone.layer2[0].bn1.running_mean.clone()
        assert (
            torch.equal(train(model, [batch()])['backbone.layer2.0.bn1.running_mean'], before)
            == frozen
        )


@pytest.mark.parametrize('layer', ['conv5', 'backbone.7', 'neck.2'])
def test_a_map_that_does_not_exist_is_named_at_build_time(layer):
    with pytest.raises(UserError, match=f"'{layer}'.*backbone.2, neck.0, neck.1"):
        detector(adaptation=dict(image=dict(type='GlobalAlignmentNeck', layers=[layer])))


def test_a_batch_without_a_target_or_out_of_order_is_refused():
    model, data = detector(**EVERYTHING), batch()
    with pytest.raises(UserError, match='num_target'):
        losses_of(model, batch(target=()))
    with pytest.raises(UserError, match='source images first'):
        losses_of(model, {key: values[::-1] for key, values in data.items()})


def test_matching_and_pooling_in_chunks_change_no_loss_or_gradient():
    model = detector(adaptation=NECKS)
    data = batch([SIZE] * 2, num_boxes=[2, 30], num_ignored=4)
    with same_samples():
        whole = losses_of(model, data)
        with (
            mock.patch.object(sampling, 'MAX_PAIRS', 1),
            mock.patch.object(roi_align, 'MAX_STRIP_VALUES', 1),
        ):
            chunked = losses_of(other := detector(adaptation=NECKS), data)
    assert_same_terms(chunked, whole)
    assert_same(total(chunked), total(whole), other.parameters(), model.parameters(), 1e-4)


def test_proposals_that_are_not_finite_end_in_such_a_loss():
    model = detector(adaptation=NECKS)
    model.student.rpn_head.rpn_reg.bias.data.fill_(torch.nan)
    assert losses_of(model, batch())['loss_rpn_bbox'].isnan()
