import errno
import os
import subprocess
import sys

import pytest
from torch.utils.data import DataLoader

from mmda.cli import init
from mmda.cli.main import SUBCOMMANDS, main
from mmda.errors import UserError
from tests.datasets.exports import write_coco


@pytest.mark.parametrize('name', SUBCOMMANDS)
def test_every_subcommand_has_help(name, capsys):
    with pytest.raises(SystemExit) as stop:
        main([name, '-h'])
    assert stop.value.code == 0
    assert f'usage: mmda {name}' in capsys.readouterr().out


class Unreadable:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        raise UserError('a.png: cut short.\nCopy it again.')


@pytest.mark.parametrize('workers', [0, 1])
def test_users_mistake_is_printed_without_a_traceback(monkeypatch, capsys, workers):
    monkeypatch.setattr(init, 'run', lambda _: list(DataLoader(Unreadable(), num_workers=workers)))
    with pytest.raises(SystemExit) as stop:
        main(['init'])
    assert stop.value.code == 1
    assert capsys.readouterr().err == 'mmda: error: a.png: cut short.\nCopy it again.\n'


@pytest.mark.parametrize('command', ['--help', 'check'])
def test_quick_commands_do_not_import_torch(tmp_path, command):
    python = [sys.executable, '-X', 'importtime', '-m', '_mmda_launcher']
    run = subprocess.run([*python, command, write_coco(tmp_path)], capture_output=True, text=True)
    imported = {line.rpartition('|')[2].strip() for line in run.stderr.splitlines()}
    assert run.returncode == 0 and 'mmda.cli.main' in imported
    assert imported.isdisjoint({'torch', 'mmcv', 'mmengine', 'mmdet'})


def run_launcher(command, dataset, stdout):
    arguments = [sys.executable, '-m', '_mmda_launcher', command, dataset]
    environment = {key: value for key, value in os.environ.items() if key != 'PYTHONUNBUFFERED'}
    return subprocess.run(
        arguments, stdout=stdout, stderr=subprocess.PIPE, text=True, env=environment
    )


@pytest.mark.parametrize('command', ['--help', 'check'])
def test_closed_pipe_ends_the_command_silently(tmp_path, command):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    result = run_launcher(command, write_coco(tmp_path), write_descriptor)
    os.close(write_descriptor)
    assert (result.returncode, result.stderr) == (141, '')


@pytest.mark.skipif(not os.path.exists('/dev/full'), reason='needs /dev/full')
def test_stdout_on_a_full_disk_gives_one_line(tmp_path):
    with open('/dev/full', 'w') as stdout:
        result = run_launcher('check', write_coco(tmp_path), stdout)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert line.startswith('mmda: error: No space left on device.')


def test_only_a_runtime_error_caused_by_storage_loses_its_traceback(monkeypatch, capsys):
    def raise_error(_):
        raise RuntimeError('unexpected position') from cause

    monkeypatch.setattr(init, 'run', raise_error)
    cause = OSError(errno.ENOSPC, 'No space left on device', 'a.pth')
    with pytest.raises(SystemExit, match='1'):
        main(['init'])
    assert 'a.pth: No space left on device' in capsys.readouterr().err
    cause = OSError(errno.EBADF, 'Bad file descriptor')
    with pytest.raises(RuntimeError):
        main(['init'])
