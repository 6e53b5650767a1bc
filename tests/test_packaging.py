"""Real installs of the package, used from a folder outside the checkout. Nothing is downloaded."""

import json
import re
import shutil
import sys
from pathlib import Path

import mmdet
import pytest

from mmda.cli.main import main
from mmda.config import load_config
from mmda.engine import load_checkpoint
from tests.miniatures import write_cityscapes
from tests.processes import ROOT, free_port, run
from tests.tiny import shrink

PIP = (sys.executable, '-m', 'pip', '--disable-pip-version-check')
OFFLINE = ('--no-index', '--no-deps', '--no-build-isolation', '--no-cache-dir')
MIM = (sys.executable, '-m', 'mim')
MEGA_CDA, GPA = 'configs/mega_cda/city_foggy.py', 'configs/gpa/city_foggy.py'


def files_in(root, folder):
    paths = (path for path in Path(root, folder).rglob('*') if path.is_file())
    return {path.relative_to(root) for path in paths if '__pycache__' not in path.parts}


@pytest.fixture(scope='module')
def repository(tmp_path_factory):
    """The sources in a repository of their own, so that builds leave the checkout alone."""
    copy = tmp_path_factory.mktemp('repository')
    for folder in ('mmda', 'configs', 'tools'):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns('__pycache__'))
    for file in filter(Path.is_file, ROOT.iterdir()):
        if file.name != '.git':
            shutil.copy(file, copy)
    git = ('git', '-c', 'user.name=test', '-c', 'user.email=test', '-c', 'commit.gpgsign=false')
    for command in (['init'], ['add', '.'], ['commit', '-m', 'Copy']):
        run(*git, *command, cwd=copy)
    return copy


@pytest.fixture(scope='module')
def installs(repository, tmp_path_factory):
    """The folder that each way of installing has filled."""
    root = tmp_path_factory.mktemp('installs')
    run(*PIP, 'wheel', *OFFLINE, '--wheel-dir', root, repository, cwd=root)
    sources = {'wheel': next(root.glob('*.whl')), 'git': f'git+{repository.as_uri()}'}
    for name, source in sources.items():
        run(*PIP, 'install', *OFFLINE, '--no-compile', '--target', root / name, source, cwd=root)
    return {name: root / name for name in sources}


@pytest.fixture
def user(tmp_path, installs):
    """Runs a command in an empty folder, with one of the installs on the path."""

    def command(*words, install='wheel', **options):
        # Told to install a package that it cannot find, mim would fetch a namesake.
        settings = dict(PYTHONPATH=installs[install], MMDA_DATA='', PIP_NO_INDEX=1)
        return run(*words, cwd=tmp_path, **settings, **options)

    return command


def differences(before, after, key=''):
    """The KEY=VALUE words that turn one tree of settings into the other."""
    if isinstance(after, list) and after and isinstance(after[0], dict):
        before, after = dict(enumerate(before)), dict(enumerate(after))
    if isinstance(after, dict) and isinstance(before, dict):
        for name, value in after.items():
            yield from differences(before.get(name), value, f'{key}{name}.')
    elif after != before:
        yield f'{key[:-1]}={after}'


def shrinking(config):
    """The arguments that make a shipped config small, as a user would type them."""
    shrunk = shrink(load_config(config), data_root='')
    return ['--cfg-options', *differences(load_config(config).to_dict(), shrunk.to_dict())]


def assert_trained(work_dir, ranks):
    checkpoint = load_checkpoint(work_dir / 'iter_2.pth')
    assert any(key.startswith('adaptation.') for key in checkpoint.state_dict)
    assert 'target/AP50_car' in json.loads((work_dir / 'metrics.json').read_text())
    assert any(f', {ranks} x ' in log.read_text() for log in work_dir.glob('*/*.log'))


@pytest.mark.slow
@pytest.mark.parametrize('install', ['wheel', 'git'])
def test_install_holds_the_code_configs_and_tools_and_nothing_else(installs, install):
    expected = files_in(ROOT, 'mmda')
    expected |= {
        'mmda' / path for folder in ('configs', 'tools') for path in files_in(ROOT, folder)
    }
    assert files_in(installs[install], 'mmda') == expected
    top_level_names = {path.name.split('-')[0] for path in installs[install].iterdir()}
    assert top_level_names == {'bin', 'mmda', '_mmda_launcher.py'}


@pytest.mark.slow
def test_installed_command_prints_help_without_importing_torch(installs, user):
    output = user(sys.executable, '-X', 'importtime', installs['wheel'] / 'bin/mmda', '--help')
    imported = {line.rpartition('|')[2].strip() for line in output.splitlines()}
    assert 'mmda.cli.main' in imported and 'torch' not in imported


@pytest.mark.slow
def test_mim_trains_and_tests_from_a_wheel(tmp_path, installs, user):
    write_cityscapes(tmp_path / 'data')
    small, work_dir = shrinking(MEGA_CDA), tmp_path / 'work_dirs/mega_cda/city_foggy/seed0'
    # mim knows only the file's name, which other methods share: it must not pick one of them.
    assert 'multiple config files' in user(*MIM, 'train', 'mmda', MEGA_CDA, status=1)

    user(installs['wheel'] / 'bin/mmda', 'init')
    assert str(installs['wheel']) in user(*MIM, 'train', 'mmda', MEGA_CDA, *small)
    assert_trained(work_dir, ranks=1)
    user(*MIM, 'test', 'mmda', MEGA_CDA, '--checkpoint', work_dir / 'iter_2.pth', *small)
    assert (work_dir / 'test/metrics.json').read_text() == (work_dir / 'metrics.json').read_text()


@pytest.mark.slow
def test_mim_trains_on_two_processes_from_a_git_url(tmp_path, user):
    write_cityscapes(tmp_path / 'data')
    main(['init', str(tmp_path)])
    launch = ('--launcher', 'pytorch', '--gpus', 2, '--port', free_port())
    user(*MIM, 'train', 'mmda', GPA, *launch, *shrinking(GPA), install='git')
    assert_trained(tmp_path / 'work_dirs/gpa/city_foggy/seed0', ranks=2)


@pytest.mark.slow
def test_dist_train_script_runs_outside_the_checkout(tmp_path, user):
    write_cityscapes(tmp_path / 'data')
    main(['init', str(tmp_path)])
    user('tools/dist_train.sh', MEGA_CDA, 2, *shrinking(MEGA_CDA), PORT=free_port())
    assert_trained(tmp_path / 'work_dirs/mega_cda/city_foggy/seed0', ranks=2)


@pytest.mark.slow
def test_mmdetections_own_train_script_imports_mmda_in_time(tmp_path, installs, user):
    write_cityscapes(tmp_path / 'data')
    script = Path(mmdet.__file__).with_name('.mim') / 'tools/train.py'
    user(sys.executable, script, installs['wheel'] / 'mmda' / GPA, *shrinking(GPA))
    assert_trained(tmp_path / 'work_dirs/gpa/city_foggy/seed0', ranks=1)


@pytest.mark.slow
def test_without_data_a_shipped_config_says_what_to_get(tmp_path, installs, user):
    # With its ImageNet weights left in: the message must come before any download.
    output = user(installs['git'] / 'bin/mmda', 'train', GPA, install='git', status=1)
    assert 'leftImg8bit_trainvaltest.zip' in output
    assert 'gtFine_trainvaltest.zip' in output
    assert f'unpack into {tmp_path / "data/cityscapes"}' in output
    assert 'Traceback' not in output


def documented(opening):
    """The Python example of docs/install.md that begins with `opening`."""
    examples = re.findall(r'(?s)```python\n(.*?)```', (ROOT / 'docs/install.md').read_text())
    return next(example for example in examples if example.startswith(opening))


@pytest.mark.slow
def test_documented_imports_reach_mmdetections_apis(user):
    user(sys.executable, '-c', documented('import mmda'))


def test_documented_way_to_build_on_a_shipped_config(tmp_path):
    main(['init', str(tmp_path)])
    (tmp_path / 'mine.py').write_text(documented('_base_'))
    mine, shipped = load_config(tmp_path / 'mine.py'), load_config(GPA)
    longer = mine.train_cfg.max_iters / shipped.train_cfg.max_iters
    assert longer > 1.5
    for key in ('burn_in', 'ramp'):
        assert mine.model.pop(key) == pytest.approx(longer * shipped.model.pop(key), rel=0.01)
    assert mine.model == shipped.model


@pytest.mark.slow
def test_the_timing_tool_runs_from_a_wheel(user):
    table = user(sys.executable, '-m', 'mmda.tools.benchmark', '--only', 'floor', '--rounds', 1)
    [row] = [line for line in table.splitlines() if 'source_only/' in line and '|' in line]
    assert row.count(' ms |') == 2
