"""The values that the public benchmarks' configs resolve to. None may follow a streets setting."""

import pytest

from mmda.config import load_config
from mmda.config.identity import RunIdentity
from tests.tiny import CONFIGS

MEGA_CDA = {
    'adaptation.image': dict(weight=1, reversal=0.2),
    'adaptation.category': dict(weight=1, reversal=0.1, memory_weight=0.005, outside_weight=4),
    'adaptation.category.memory': dict(nearest_write=True, temperature=0.1),
}
GPA = {
    'adaptation.rpn': dict(weight=1, loss=dict(gamma=2, distance_scale=128**-0.5)),
    'adaptation.rcnn': dict(weight=1, loss=dict(gamma=2, distance_scale=64**-0.5)),
}
STATED = {
    'mega_cda': MEGA_CDA,
    'gpa': GPA,
    'swda': {
        'adaptation.strong': dict(weight=0.5, reversal=1),
        'adaptation.weak': dict(reversal=1),
    },
    'da_faster': {
        'adaptation.image': dict(weight=0.5, reversal=0.1),
        'adaptation.instance': dict(weight=0.5, reversal=0.1),
    },
    'mean_teacher': {'self_training': dict(objective='soft', decay=0.9996, threshold=0.8)},
    'strong_baseline': {'self_training': dict(objective=None, decay=0.9996)},
}
PUBLIC = [
    path
    for benchmark in ('city_foggy', 'city_kitti', 'kitti_city', 'sim10k_city')
    for method in STATED
    for suffix in ('', '_r50fpn')
    if (path := CONFIGS / method / f'{benchmark}{suffix}.py').exists()
]


@pytest.mark.parametrize('path', PUBLIC, ids=lambda path: f'{path.parent.name}/{path.stem}')
def test_public_config_states_its_values(path):
    model = load_config(path).model
    for key, expected in STATED[path.parent.name].items():
        settings = model
        for name in key.split('.'):
            settings = settings[name]
        assert {name: settings[name] for name in expected} == expected


@pytest.mark.parametrize(
    ('name', 'lr', 'steps', 'batch', 'burn_in'),
    [
        ('mega_cda/city_foggy', 0.002, 29750, 1, 2000),
        ('mega_cda/city_foggy_paper', 0.002, 29750, 1, 0),
        ('gpa/city_foggy', 0.001, 19834, 3, 2000),
        ('gpa/city_foggy_paper', 0.001, 19834, 3, 0),
        ('mean_teacher/city_foggy', 0.01, 30000, 4, 10000),
    ],
)
def test_public_schedule(name, lr, steps, batch, burn_in):
    cfg = load_config(CONFIGS / f'{name}.py')
    optimizer, sampler = cfg.optim_wrapper.optimizer, cfg.train_dataloader.sampler
    assert (optimizer.type, optimizer.lr, cfg.train_cfg.max_iters) == ('SGD', lr, steps)
    assert (sampler.num_source, sampler.num_target, cfg.model.burn_in) == (batch, batch, burn_in)


def test_paper_configs_have_the_printed_values():
    for neck in load_config(CONFIGS / 'gpa/city_foggy_paper.py').model.adaptation.values():
        assert (neck.weight, neck.loss) == (1, dict(gamma=2, distance_scale=1))
    necks = load_config(CONFIGS / 'mega_cda/city_foggy_paper.py').model.adaptation
    for layer, cells in dict(conv4=150 * 75, conv5=75 * 38).items():
        image, category = necks[f'image_{layer}'], necks[f'category_{layer}']
        assert image.weight == category.weight == pytest.approx(0.01 * cells)
        assert (image.reversal, category.reversal, category.attended_only) == (1, 1, False)
        assert (category.memory_weight, category.outside_weight) == (0.1, 1)
        assert category.memory == dict(nearest_write=False, temperature=1)


def test_every_method_meets_in_the_r50_fpn_table():
    baseline = RunIdentity.of(load_config(CONFIGS / 'source_only/city_foggy_r50fpn.py'))
    methods = {folder.name for folder in CONFIGS.glob('[!_]*') if folder.is_dir()}
    meeting = {
        path.parent.name
        for path in CONFIGS.glob('*/city_foggy*.py')
        if RunIdentity.of(load_config(path)).recipe == baseline.recipe
    }
    assert meeting == methods
