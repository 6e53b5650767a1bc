import pytest
import torch
from mmengine.structures import InstanceData

from tests.models.common import PLAIN_VIEW, at_iteration, batch, losses_of, ready
from tests.models.stock import adaptive_config

REGION, OBJECT = [8.0, 8.0, 56.0, 48.0], [20.5, 20.5, 29.5, 39.5]


def create_batch():
    """Return a source and a pseudo-labelled image, each with an object in an ignore region."""
    data, labels = batch(), torch.zeros(1, dtype=torch.long)
    for sample in data['data_samples']:
        sample.gt_instances = InstanceData(bboxes=torch.tensor([OBJECT]), labels=labels)
        sample.ignored_instances = InstanceData(bboxes=torch.tensor([REGION]), labels=labels)
    data['data_samples'][1].set_metainfo(dict(pseudo_labelled=True))
    return data


def get_backbone_input(model):
    inputs = []
    model.student.backbone.register_forward_pre_hook(lambda _, args: inputs.append(args[0]))
    at_iteration(0)
    losses_of(model, create_batch())
    return inputs[0]


@pytest.mark.parametrize(
    ('name', 'is_blanked'),
    [
        ('fcos', True),
        ('rtmdet', True),
        ('DETR', True),
        ('DINO', True),
        ('retinanet', False),
        ('faster', False),
        ('cascade', False),
    ],
)
def test_ignore_regions_but_not_objects_are_blanked_if_the_assigner_cannot_ignore(name, is_blanked):
    self_training = dict(objective='hard', offline=True, view=PLAIN_VIEW)
    images = get_backbone_input(ready(adaptive_config(name, self_training=self_training)))
    expected = torch.zeros(2, 64, 96, dtype=torch.bool)
    expected[:, 8:48, 8:56] = is_blanked
    expected[:, 20:40, 20:30] = False
    assert torch.equal((images == 0).all(1), expected)


def test_masked_copies_are_blanked_and_necks_skip_blank_cells():
    self_training = dict(objective='hard', offline=True, view=dict(PLAIN_VIEW, mask_ratio=1e-9))
    necks = dict(image=dict(type='GlobalAlignmentNeck', layers=['neck.0']))
    model, steps = ready(adaptive_config('fcos', self_training=self_training, adaptation=necks)), []
    model.adaptation['image'].register_forward_pre_hook(lambda _, args: steps.append(args[0]))
    images = get_backbone_input(model)
    assert len(images) == 3 and not images[:, :, 8:20, 8:56].any()
    valid = steps[0].maps['neck.0'].valid
    assert not valid[:, 1, 1:7].any() and valid[:, 0].all() and valid[:, 3, 3].all()
