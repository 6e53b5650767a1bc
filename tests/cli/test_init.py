import os

import pytest

from mmda.cli.main import main
from mmda.config import load_config


def test_writes_working_copies_and_keeps_edited_ones(tmp_path, capsys):
    main(['init', str(tmp_path / 'new')])
    runtime = tmp_path / 'new/configs/_base_/default_runtime.py'
    assert load_config(runtime).runner_type == 'AdaptationRunner'
    assert os.access(tmp_path / 'new/tools/dist_train.sh', os.X_OK)

    runtime.write_text('# edited')
    (tmp_path / 'new/tools/train.py').unlink()
    capsys.readouterr()
    main(['init', str(tmp_path / 'new')])
    assert runtime.read_text() == '# edited'
    kept, wrote = capsys.readouterr().out.splitlines()
    assert kept.startswith(f'Kept your {runtime}')
    assert wrote.startswith('Wrote 1 files')


def test_folder_that_cannot_be_made_is_named(tmp_path, capsys):
    (tmp_path / 'file').touch()
    with pytest.raises(SystemExit):
        main(['init', str(tmp_path / 'file')])
    assert 'Choose another folder' in capsys.readouterr().err
