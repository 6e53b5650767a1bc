import json
from pathlib import Path

import pytest

from mmda.cli.main import main
from tests.engine.toy import toy_config

WORK_DIR = Path('work_dirs/toy/seed0')
CHECKPOINT = str(WORK_DIR / 'iter_4.pth')


@pytest.fixture(autouse=True)
def trained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cfg = toy_config('')
    cfg.pop('work_dir')
    Path('toy.py').write_text(cfg.pretty_text)
    main(['train', 'toy.py'])


def metrics(work_dir):
    return json.loads(Path(work_dir, 'metrics.json').read_text())


@pytest.mark.parametrize('flags', [[], ['--work-dir', str(WORK_DIR)]])
def test_result_of_training_is_left_as_it_is(flags):
    before = metrics(WORK_DIR)
    main(['test', 'toy.py', CHECKPOINT, *flags])
    assert metrics(WORK_DIR) == before
    assert metrics(WORK_DIR / 'test')['protocol']['iteration'] == 4


def test_fog_level_and_work_dir_are_options():
    main(['test', 'toy.py', CHECKPOINT, '--work-dir', 'clear'])
    main(['test', 'toy.py', CHECKPOINT, '--work-dir', 'foggy', '--cfg-options', 'fog_level=0.5'])
    assert metrics('foggy')['target/score'] != metrics('clear')['target/score']


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (['absent.pth'], 'absent.pth: no such checkpoint'),
        (['toy.py'], 'toy.py: not a readable checkpoint'),
        ([CHECKPOINT, '--out', 'out.json'], 'End the name with .pkl'),
        ([CHECKPOINT, '--tta'], 'needs tta_model and tta_pipeline'),
    ],
)
def test_mistakes_are_named(capsys, arguments, message):
    with pytest.raises(SystemExit):
        main(['test', 'toy.py', *arguments])
    assert message in capsys.readouterr().err
