import pytest
from mmengine import Config

from mmda.config import load_config
from mmda.config.write import config_text
from mmda.engine import AdaptationRunner, load_checkpoint
from mmda.engine.settings import runner_settings
from tests.engine.toy import assert_same_result, toy_config
from tests.tiny import CONFIGS

GPA = CONFIGS / 'gpa/streets_fog.py'


def counts(cfg):
    """Burn-in, ramp, the warm-up's end, the decay's span, and the val and checkpoint intervals."""
    warm_up, decay = cfg.param_scheduler
    intervals = cfg.train_cfg.val_interval, cfg.default_hooks.checkpoint.interval
    return cfg.model.burn_in, cfg.model.ramp, warm_up.end, decay.begin, decay.end, *intervals


def child(folder, text, base=GPA, name='mine.py'):
    (folder / name).write_text(f'_base_ = {str(base)!r}\n{text}')
    return folder / name


@pytest.mark.parametrize(
    ('steps', 'expected'),
    [
        (3000, (2000, 100, 100, 2000, 3000, 3000, 1000)),
        (30000, (20000, 1000, 1000, 20000, 30000, 30000, 10000)),
        (100, (66, 3, 3, 66, 100, 100, 33)),
        (2, (1, 0, 2, 1, 2, 2, 1)),
    ],
)
def test_every_way_to_set_the_length_scales_alike(tmp_path, steps, expected):
    mine = child(tmp_path, f'train_cfg = dict(max_iters={steps})')
    merged = Config.fromfile(GPA)  # as MMDetection's train.py does it
    merged.merge_from_dict({'train_cfg.max_iters': steps})
    changed_again = load_config(GPA, {'train_cfg.max_iters': 700})
    changed_again.train_cfg.max_iters = steps
    assert counts(load_config(GPA, {'train_cfg.max_iters': steps})) == expected
    assert counts(load_config(mine)) == expected
    for cfg in (merged, Config.fromfile(mine), changed_again):
        assert counts(runner_settings(cfg)) == expected


@pytest.mark.parametrize('name', ['gpa/streets_fog', 'mega_cda/kitti_city', 'best/city_foggy'])
@pytest.mark.parametrize('steps', [7, 59, 1001, 77777])
def test_burn_in_still_ends_on_a_checkpoint_of_the_baseline(name, steps):
    cfg = load_config(CONFIGS / f'{name}.py', {'train_cfg.max_iters': steps})
    assert cfg.model.burn_in % cfg.default_hooks.checkpoint.interval == 0
    assert cfg.model.burn_in < steps


def test_milestones_scale_from_the_length_of_their_own_config():
    cfg = load_config(CONFIGS / 'mega_cda/kitti_city.py', {'train_cfg.max_iters': 7481})
    assert cfg.param_scheduler[1].milestones == [4488]


def test_count_in_cfg_options_stays_even_at_its_shipped_value():
    options = {'train_cfg.max_iters': 6000, 'model.burn_in': 2000, 'param_scheduler.1.begin': 2000}
    assert counts(load_config(GPA, options)) == (2000, 200, 200, 2000, 6000, 6000, 2000)


def test_count_changed_with_max_iters_or_later_stays(tmp_path):
    expected = (1000, 200, 200, 1000, 6000, 6000, 2000)
    longer = child(tmp_path, 'train_cfg = dict(max_iters=6000)\nmodel = dict(burn_in=1000)')
    mine = child(tmp_path, '_base_.param_scheduler[1].begin = 1000', longer, 'later.py')
    assert counts(load_config(mine)) == expected
    assert load_config(mine, {'train_cfg.max_iters': 600}).model.burn_in == 100

    merged = Config.fromfile(GPA)
    merged.merge_from_dict(
        {'train_cfg.max_iters': 6000, 'model.burn_in': 1000, 'param_scheduler.1.begin': 1000}
    )
    assert counts(runner_settings(merged)) == expected


def test_count_changed_before_max_iters_is_scaled(tmp_path):
    earlier = child(tmp_path, 'model = dict(burn_in=1000)')
    longer = child(tmp_path, 'train_cfg = dict(max_iters=6000)', earlier, 'later.py')
    assert load_config(longer).model.burn_in == 2000


def test_repeated_inherited_count_is_scaled_unless_schedule_iters_is_set(tmp_path):
    text = 'train_cfg = dict(max_iters=6000)\nmodel = dict(burn_in=2000)\n'
    assert load_config(child(tmp_path, text)).model.burn_in == 4000
    assert load_config(child(tmp_path, f'{text}schedule_iters = 6000')).model.burn_in == 2000

    merged = Config.fromfile(GPA)
    merged.merge_from_dict({'train_cfg.max_iters': 6000, 'schedule_iters': 6000})
    assert runner_settings(merged).model.burn_in == 2000


def test_whole_config_scales_what_was_not_edited_with_its_length(tmp_path):
    def edited(*lines):
        (tmp_path / 'whole.py').write_text(
            '\n'.join([config_text(load_config(GPA).to_dict()), *lines])
        )
        return tmp_path / 'whole.py'

    longer, scaled = "train_cfg['max_iters'] = 6000", (4000, 200, 200, 4000, 6000, 6000, 2000)
    assert (
        counts(load_config(child(tmp_path, 'train_cfg = dict(max_iters=6000)', edited()))) == scaled
    )
    assert counts(load_config(edited(longer))) == scaled
    assert load_config(edited(longer, "model['burn_in'] = 500")).model.burn_in == 500
    by_hand = load_config(edited(longer, "param_scheduler[1]['end'] = 6000"))
    assert counts(by_hand)[:5] == (2000, 100, 100, 2000, 6000)


@pytest.fixture
def toy(tmp_path):
    """Twelve steps, of which eight are the burn-in."""
    cfg = toy_config(tmp_path, {'model': dict(adaptation=dict(image='ToyNeck'), burn_in=8)})
    cfg.param_scheduler[1] = dict(type='CosineAnnealingLR', by_epoch=False, begin=8, end=12)
    cfg.schedule_iters = 12
    kind = cfg.model.pop('type')
    (tmp_path / 'base.py').write_text(config_text(cfg.to_dict()))
    return child(tmp_path, f'model = dict(type={kind!r})', 'base.py', 'toy.py')


def run(config, work_dir, steps):
    options = {'work_dir': str(work_dir), 'train_cfg.max_iters': steps, 'resume': 'auto'}
    runner = AdaptationRunner.from_cfg(load_config(config, options))
    runner.train()
    return runner


def test_saved_config_repeats_a_scaled_run(toy, tmp_path):
    assert run(toy, tmp_path / 'first', 6).model.burn_in == 4
    run(tmp_path / 'first/toy.py', tmp_path / 'again', 6)
    assert_same_result(tmp_path / 'first', tmp_path / 'again')


@pytest.mark.parametrize('steps', [12, 24])
def test_extended_run_keeps_its_past_and_resumes_exactly(toy, tmp_path, steps):
    run(toy, tmp_path / 'run', 6)
    runner = run(toy, tmp_path / 'run', steps)
    last = tmp_path / f'run/iter_{steps}.pth'
    decay = runner.param_schedulers[1]
    assert (runner.model.burn_in, decay.begin, decay.end) == (4, 4, steps)
    assert load_checkpoint(last).config().model.burn_in == 4

    (tmp_path / 'unbroken').mkdir()
    last.rename(tmp_path / 'unbroken' / last.name)
    run(toy, tmp_path / 'run', steps)
    assert_same_result(tmp_path / 'run', tmp_path / 'unbroken')
