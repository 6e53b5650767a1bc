"""``CategoryAlignmentNeck``'s departures from its paper, against the same literal loops."""

import copy
from dataclasses import replace

import pytest
import torch

from mmda.models.layers import CategoryMemory
from mmda.models.necks import CategoryAlignmentNeck
from tests.models.common import assert_same, gradients, total
from tests.models.mega_cda_paper import attend, convolve
from tests.models.necks.test_equations import check_categories
from tests.models.steps import inputs_of, neck_of, random_step, reversed_by

OPTIONS = {
    'no temperature': dict(memory=dict(temperature=1)),
    'write to all': dict(memory=dict(nearest_write=False)),
    'as printed': dict(memory=dict(temperature=1, nearest_write=False), outside_weight=1),
}


@pytest.mark.parametrize('name', OPTIONS)
@pytest.mark.parametrize('similarity', ['cosine', 'learned'])
def test_values_gradients_and_writes(name, similarity):
    check_categories(random_step(num_boxes=6), similarity=similarity, **OPTIONS[name])


@pytest.mark.parametrize(
    ('similarity', 'threshold'), [('cosine', 0.75), ('learned', 0.0), ('learned', 1.1)]
)
def test_eq_2_as_printed_scores_every_cell_of_the_masked_map(similarity, threshold):
    step = random_step()
    options = dict(similarity=similarity, threshold=threshold, reversal=1, attended_only=False)
    neck, features = neck_of(CategoryAlignmentNeck, layers=['fine'], **options), step.maps['fine']
    masks = torch.stack(attend(neck.attentions[0], neck.memories[0], features.values)) > threshold
    assert masks.any() == (threshold < 1) and not masks.all()
    expected = 0
    for k, mask in enumerate(masks):
        masked = mask[:, None] * reversed_by(features.values, 1)
        d = convolve(neck.discriminators[0], k, masked)[:, 0].sigmoid()
        for y, images in ((1, slice(step.num_source)), (0, slice(step.num_source, None))):
            cells = d[images][features.valid[images]]
            expected = expected + (y * (1 - cells) ** 2 + (1 - y) * cells**2).mean()
    assert_same(neck(step)['fine.loss'], expected, [*inputs_of(step), *neck.parameters()])


def of_classes(neck, classes, **options):
    """A neck for ``classes`` alone, with their weights in ``neck``."""
    small, state = neck_of(CategoryAlignmentNeck, len(classes), **options), neck.state_dict()
    small.load_state_dict({k: v if len(v) == 1 else v[classes] for k, v in state.items()})
    return small


@pytest.mark.parametrize('similarity', ['cosine', 'learned'])
@pytest.mark.parametrize('attended_only', [True, False])
@pytest.mark.parametrize('spare', [0, 2])
def test_of_many_classes_those_in_the_batch_train_as_if_they_were_all(
    similarity, attended_only, spare
):
    step, present = random_step(num_boxes=6), torch.tensor([70, 3, 41])
    assert step.source_objects.labels.unique().tolist() == [0, 1, 2]
    options = dict(layers=['fine'], similarity=similarity, attended_only=attended_only, threshold=0)
    neck = neck_of(CategoryAlignmentNeck, 80, max_classes=3 + spare, **options)
    small, items = of_classes(neck, present, **options), neck.memories[0].items.clone()
    objects = replace(step.source_objects, labels=present[step.source_objects.labels])
    ours, expected = neck(replace(step, source_objects=objects)), small(step)

    assert expected['fine.loss'] > 0
    # Spare slots go to absent classes, which count in the similarity loss alone.
    for key in [k for k in expected if 'loss' in k and not (spare and 'similarity' in k)]:
        assert_same(ours[key], expected[key], inputs_of(step))
    mean_accuracy = sum(expected[f'fine.acc.class{k}'] for k in range(3)) / 3
    torch.testing.assert_close(ours['fine.acc'], mean_accuracy)
    items[present] = small.memories[0].items
    torch.testing.assert_close(neck.memories[0].items, items)
    (trained,) = gradients(total(ours), [neck.discriminators[0].weights[0]])
    assert trained.flatten(1).any(1).nonzero().flatten().tolist() == [3, 41, 70]


def test_classes_that_do_not_fit_the_slots_take_turns():
    step = random_step(num_boxes=6)
    neck = neck_of(CategoryAlignmentNeck, 5, layers=['fine'], max_classes=2)
    turns = set()
    for _ in range(20):
        before = neck.memories[0].items.clone()
        neck(step)
        turns.add(
            tuple((neck.memories[0].items != before).flatten(1).any(1).nonzero()[:, 0].tolist())
        )
    assert turns == {(0, 1), (0, 2), (1, 2)}


def test_slots_change_no_attention_outside_training():
    neck, features = neck_of(CategoryAlignmentNeck, 5, layers=['fine']), random_step().maps['fine']
    in_pairs = copy.deepcopy(neck)
    in_pairs.max_classes = 2
    expected = torch.stack(attend(neck.attentions[0], neck.memories[0], features.values))
    torch.testing.assert_close(in_pairs.attention('fine', features), expected)


def test_what_the_backward_pass_keeps_does_not_grow_with_the_classes():
    def kept_numbers(classes):
        step, sizes = random_step(classes=classes), []
        step.class_names = list(map(str, range(classes)))
        neck = neck_of(CategoryAlignmentNeck, classes, layers=['fine'], width=8)
        items = neck.memories[0].items
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: (sizes.append(tensor.numel()), tensor)[1], lambda tensor: tensor
        ):
            loss = total(neck(step))
        loss.backward()
        assert loss.isfinite() and neck.memories[0].items is items
        return sum(sizes)

    assert kept_numbers(80) == kept_numbers(1200) < 1.01 * kept_numbers(8)


def test_items_become_alike_unless_each_cell_goes_to_its_nearest():
    redundancy = {}
    for nearest in (False, True):
        torch.manual_seed(0)
        memory = CategoryMemory(1, 16, num_items=4, temperature=1, nearest_write=nearest)
        modes = torch.eye(16)[:8] + 0.1
        for _ in range(50):
            cells = modes + 0.05 * torch.randn(8, 16)
            memory.write(*memory(cells), torch.ones(1, 8).bool())
        redundancy[nearest] = memory.redundancy()
    assert redundancy[False] > 0.99 and redundancy[True] < 0.7
