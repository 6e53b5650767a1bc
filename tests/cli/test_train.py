from pathlib import Path

import pytest

from mmda.cli.main import build_parser, main
from mmda.config import find_config, load_config, shipped_root
from mmda.engine import load_checkpoint
from tests.engine.toy import assert_same_result, saved_names, toy_config

CONFIG = 'configs/mine/toy.py'
WORK_DIR = Path('work_dirs/mine/toy/seed0')


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cfg = toy_config('')
    cfg.pop('work_dir')
    Path(CONFIG).parent.mkdir(parents=True)
    Path(CONFIG).write_text(cfg.pretty_text)


def failure(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(['train', *arguments])
    assert stop.value.code
    return capsys.readouterr().err


def test_second_start_is_refused_and_resume_goes_on(capsys):
    main(['train', CONFIG, '--resume', '--cfg-options', 'train_cfg.max_iters=6'])
    files = set(WORK_DIR.rglob('*'))
    assert 'already holds a checkpoint' in failure(capsys, CONFIG)
    assert set(WORK_DIR.rglob('*')) == files
    main(['train', CONFIG, '--resume'])
    assert saved_names(WORK_DIR) == ['iter_4', 'iter_6', 'iter_8', 'iter_12']
    main(['train', CONFIG, '--resume', str(WORK_DIR / 'iter_4.pth'), '--work-dir', "it's a \\ é"])
    assert_same_result("it's a \\ é", WORK_DIR)
    assert load_checkpoint("it's a \\ é/iter_12.pth").config().work_dir == "it's a \\ é"


def test_a_file_named_as_the_config_is_not_overwritten(capsys):
    Path('toy.py').write_text('mine = 1')
    assert "no run's config" in failure(capsys, CONFIG, '--work-dir', '.')
    assert Path('toy.py').read_text() == 'mine = 1'


def test_no_val_dataloader_means_no_evaluation():
    main(['train', CONFIG, '--cfg-options', 'val_dataloader=None'])
    assert saved_names(WORK_DIR) and not (WORK_DIR / 'metrics.json').exists()


def test_amp_and_auto_scale_lr(capsys):
    assert 'base_batch_size=N' in failure(capsys, CONFIG, '--auto-scale-lr')
    options = ['--cfg-options', 'auto_scale_lr.base_batch_size=1']
    main(['train', CONFIG, '--amp', '--auto-scale-lr', *options])
    (log,) = WORK_DIR.glob('*/*.log')
    assert 'Training in bf16' in log.read_text()
    assert '[ 6/12]  lr: 2.0000e-02' in log.read_text()


def test_options_keep_their_spaces():
    options = ['--cfg-options', 'path=my photos, new', 'sizes=[1, 2]', 'rate=0.5']
    parsed = build_parser().parse_args(['train', CONFIG, *options]).cfg_options
    assert parsed == {'path': 'my photos, new', 'sizes': [1, 2], 'rate': 0.5}


def test_options_on_a_methods_top_level_settings_reach_the_model():
    Path('mine.py').write_text(
        'adaptation = dict(a=dict(b=1))\nmodel = dict(adaptation=adaptation)'
    )
    assert load_config('mine.py', {'adaptation.a.b': 2}).model.adaptation.a.b == 2


def test_arguments_suit_mim(capsys):
    with pytest.raises(SystemExit):
        main(['train', '-h'])
    assert '--gpus' not in capsys.readouterr().out
    for spelling in ('--local-rank=1', '--local_rank=1'):
        assert build_parser().parse_args(['train', spelling, CONFIG]).local_rank == 1


def test_shipped_config_is_found_by_its_path_but_never_by_its_name(capsys):
    shipped = 'configs/gpa/streets_fog.py'
    assert find_config(shipped) == shipped_root() / shipped
    message = failure(capsys, 'configs/gpaa/streets_fog.py')
    assert 'no such config' in message
    assert shipped in message


@pytest.mark.parametrize(
    ('text', 'arguments', 'message'),
    [
        ('model = dict(', [], 'mine.py: the config does not load: SyntaxError'),
        ("_base_ = 'absent.py'", [], 'absent.py'),
        ("model = dict(type='ToyModel')", [], 'mine.py: sets no train_dataloader'),
        ('model = 1', ['--cfg-options', 'model.depth=1'], '--cfg-options do not fit'),
        ('', ['--cfg-options', 'model'], "'model' is not KEY=VALUE"),
        (f'_base_ = {CONFIG!r}', ['--resume', 'absent.pth'], 'absent.pth: no such checkpoint'),
        (f'_base_ = {CONFIG!r}', ['--work-dir', 'mine.py/run'], 'Choose another --work-dir'),
        (f'_base_ = {CONFIG!r}', ['--cfg-options', 'model.type=ToyModle'], 'ToyModle is not in'),
        (f'_base_ = {CONFIG!r}', ['--cfg-options', 'model.brun_in=3'], 'brun_in'),
        (f'_base_ = {CONFIG!r}', ['--cfg-options', 'train_cfg.max_iter=2'], 'max_iter is no'),
        (f'_base_ = {CONFIG!r}', ['--cfg-options', 'train_cfg.max_iters=1e1'], 'whole number'),
        (f'_base_ = {CONFIG!r}', ['--cfg-options', 'randomness.seed=-1'], 'randomness.seed'),
    ],
)
def test_mistakes_are_named(capsys, text, arguments, message):
    Path('mine.py').write_text(text)
    assert message in failure(capsys, 'mine.py', *arguments)
