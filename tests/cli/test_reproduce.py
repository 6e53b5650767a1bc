import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from mmda.cli.main import main
from mmda.config import shipped_root
from mmda.workflows.reproduce import launch
from mmda.workflows.reproduce.plan import config_names, plan
from tests.engine.toy import assert_same_result
from tests.miniatures import write_streets, write_text
from tests.tiny import tiny_config

BENCHMARKS = sorted(
    {file.stem for file in shipped_root().glob('configs/_base_/datasets/*.py')} - {'dual_domain'}
)
NECK = dict(adaptation=dict(image=dict(type='GlobalAlignmentNeck', layers=['backbone.1'])))
METHODS = dict(
    source_only={},
    oracle={},
    strong_baseline=dict(self_training=dict(objective=None, decay=0.5)),
    neck=dict(NECK, burn_in=1),
    teacher=dict(self_training=dict(objective='hard', decay=0.5), burn_in=1),
    slow_teacher=dict(self_training=dict(objective='hard', decay=0.9), burn_in=1),
)


@pytest.fixture(scope='module')
def configs(tmp_path_factory):
    root = write_streets(tmp_path_factory.mktemp('data')).parent
    for method, settings in METHODS.items():
        cfg = tiny_config('oracle' if method == 'oracle' else 'source_only', root)
        cfg.model.update(settings)
        if method == 'neck':
            cfg.merge_from_dict({'optim_wrapper.paramwise_cfg.custom_keys.adaptation.lr_mult': 5})
        cfg.train_dataloader.sampler.num_target = int('burn_in' in settings)
        cfg.default_hooks.checkpoint.interval = 1
        cfg.default_hooks.pop('pictures', None)
        object.__setattr__(cfg, '_format_python_code', False)
        write_text(root / 'configs' / method / 'streets_fog.py', cfg.pretty_text)
    write_text(root / 'configs/neck/ablations/streets_fog_x.py', "_base_ = '../streets_fog.py'")
    return root / 'configs'


@pytest.fixture
def project(configs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path('configs').symlink_to(configs)


def replace_processes(monkeypatch, start):
    monkeypatch.setattr(launch, 'subprocess', SimpleNamespace(Popen=start, DEVNULL=None))


@pytest.fixture
def trained(monkeypatch):
    """The methods trained so far. They run in this process; one named in `failing` does not."""

    def start(command):
        record.methods.append(Path(command[4]).parent.name)
        status = int(record.methods[-1] in record.failing)
        if not status:
            main(command[3:])
        return SimpleNamespace(poll=lambda: status, returncode=status)

    record = SimpleNamespace(methods=[], failing=())
    replace_processes(monkeypatch, start)
    return record


def dry_run(capsys, *arguments):
    """What each run resumes, by its work dir."""
    capsys.readouterr()
    main(['reproduce', 'streets_fog', '--dry-run', *arguments])
    commands = (shlex.split(line, comments=True) for line in capsys.readouterr().out.splitlines())
    return {c[4]: c[6 : c.index('--cfg-options')] for c in commands if c}


def folder(method, seed=0):
    return f'work_dirs/{method}/streets_fog/seed{seed}'


def test_a_burn_in_is_shared_only_where_it_is_the_same(project, capsys):
    assert dry_run(capsys, '--seeds', '3') == {
        **{folder(method, 3): [] for method in METHODS},
        folder('neck', 3): [f'{folder("source_only", 3)}/iter_1.pth'],
        folder('teacher', 3): [f'{folder("strong_baseline", 3)}/iter_1.pth'],
    }
    unsaved = dry_run(capsys, '--cfg-options', 'default_hooks.checkpoint.interval=2')
    assert not any(unsaved.values())
    assert not Path('work_dirs').exists()


def test_a_method_brings_its_baseline_and_oracle_first(project, capsys):
    assert list(dry_run(capsys, '--methods', 'neck', '--ablations')) == [
        folder('source_only'),
        folder('oracle'),
        'work_dirs/neck/ablations/streets_fog_x/seed0',
        folder('neck'),
    ]


def test_goes_on_after_a_failure_and_equals_unshared_runs(project, trained, capsys):
    command = ['reproduce', 'streets_fog', '--methods', 'neck', 'teacher']
    trained.failing = ['neck']
    with pytest.raises(SystemExit):
        main(command)
    assert f'Training failed in {folder("neck")}' in capsys.readouterr().err
    assert trained.methods == ['source_only', 'strong_baseline', 'oracle', 'neck', 'teacher']

    for file in ('metrics.json', 'iter_2.pth'):
        Path(folder('oracle'), file).unlink()
    trained.methods, trained.failing = [], ()
    main(command)
    output = capsys.readouterr().out
    assert trained.methods == ['oracle', 'neck']
    assert output.count('Resumed at iteration 1') == 2
    assert output.count('Gap closed |') == 1 and '| teacher/streets_fog | 0 |' in output
    assert 'neck/streets_fog' in Path('work_dirs/streets_fog.html').read_text(encoding='utf-8')
    assert not dry_run(capsys, *command[2:])

    for method in ('neck', 'teacher'):
        main(['train', f'configs/{method}/streets_fog.py', '--work-dir', method])
        assert_same_result(method, folder(method))

    with pytest.raises(SystemExit):
        main([*command, '--cfg-options', 'train_cfg.max_iters=3'])
    assert 'holds a run with other settings' in capsys.readouterr().err


def test_oracle_work_dir_without_a_role_is_finished_and_resumes(project, trained, capsys):
    work_dir = Path(folder('oracle'))
    config = 'configs/oracle/streets_fog.py'
    main(['train', config, '--work-dir', str(work_dir), '--cfg-options', 'role=None'])
    assert list(dry_run(capsys, '--methods', 'oracle')) == [folder('source_only')]

    (work_dir / 'metrics.json').unlink()
    (work_dir / 'iter_2.pth').unlink()
    main(['reproduce', 'streets_fog', '--methods', 'oracle'])
    output = capsys.readouterr().out
    assert 'Resumed at iteration 1' in output and 'oracle/streets_fog (oracle)' in output


def test_a_baseline_s_failure_stops_everything(project, trained):
    trained.failing = ['source_only']
    with pytest.raises(SystemExit):
        main(['reproduce', 'streets_fog'])
    assert trained.methods == ['source_only']


def test_each_gpu_has_one_run_and_a_method_waits_for_its_burn_in(project, monkeypatch):
    busy, beside = {}, {}

    def start(command, env, stdout):
        method, device = Path(command[4]).parent.name, env['CUDA_VISIBLE_DEVICES']
        assert device in '57' and device not in busy
        beside[method], busy[device] = list(busy.values()), method
        polls = iter([None] * 2 * (method == 'source_only'))

        def poll():
            if (status := next(polls, 0)) == 0:
                del busy[device]
            return status

        return SimpleNamespace(poll=poll, returncode=0)

    replace_processes(monkeypatch, start)
    monkeypatch.setattr(torch.cuda, 'device_count', lambda: 3)
    monkeypatch.setenv('CUDA_VISIBLE_DEVICES', '5,7,9')
    jobs = plan(config_names('streets_fog'), ['neck'], [0], {}, Path('work_dirs'))
    assert launch.launch(jobs, [], launch.devices(2)) == []
    assert beside == dict(source_only=[], oracle=['source_only'], ablations=[], neck=['ablations'])


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (['streets'], "no benchmark 'streets'. Use one of streets_fog"),
        (['streets_fog', '--methods', 'nek'], "no method 'nek'"),
        (['streets_fog', '--gpus', '99'], '--gpus 99: this machine has'),
        (['streets_fog', '--cfg-options', 'randomness.seed=1'], 'Use --seeds'),
    ],
)
def test_mistakes_are_named(project, capsys, arguments, message):
    with pytest.raises(SystemExit):
        main(['reproduce', *arguments])
    assert message in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize('benchmark', BENCHMARKS)
def test_every_shipped_method_has_one_baseline_and_one_oracle(benchmark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jobs = plan(config_names(benchmark), None, [0], {}, tmp_path)
    plain = [job for job in jobs if not job.setup.teacher]
    for job in jobs:
        assert job.setup.is_oracle == (job.config.parent.name == 'oracle')
        if job.setup.adapts:
            ends = [
                end.config.parent.name for end in plain if end.setup.is_reference_for(job.setup)
            ]
            assert ends == ['source_only', 'oracle'], job.config


@pytest.mark.slow
def test_runs_are_processes_of_their_own(project, monkeypatch, capsys):
    monkeypatch.setenv('PYTHONPATH', str(shipped_root()))
    main(['reproduce', 'streets_fog', '--methods', 'oracle', '--work-dir', 'my runs'])
    assert '| oracle/streets_fog (oracle) | 0 |' in capsys.readouterr().out
    assert Path('my runs/streets_fog.html').is_file()


def test_benchmarks_are_told_apart_whatever_their_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (
        *('_base_/datasets/cells', 'source_only/cells', 'source_only/cells_r50', 'gpa/cells'),
        *('_base_/datasets/cells_dark', 'source_only/cells_dark_r50', 'source_only/my_own_farm'),
    ):
        write_text(Path(f'configs/{name}.py'), '')
    assert [name.stem for name in config_names('cells')] == ['cells', 'cells', 'cells_r50']
    assert config_names('cells_dark') == [Path('source_only/cells_dark_r50')]
    assert config_names('my_own_farm') == [Path('source_only/my_own_farm')]
