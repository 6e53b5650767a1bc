"""The four files of docs/own_benchmark.md, as they stand there."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from mmda.cli.main import main
from mmda.workflows.reproduce import launch
from tests.docs.pages import listing
from tests.miniatures import write_streets

FILES = {
    'The data': '_base_/datasets',
    'The baseline': 'source_only',
    'A method': 'gpa',
    'The oracle': 'oracle',
}
SMALL = [
    'train_cfg.max_iters=3',
    'model.backbone.init_cfg=None',
    'train_pipeline.1.scale=(128,64)',
    'test_pipeline.0.scale=(128,64)',
    'train_dataloader.num_workers=0',
    'val_dataloader.num_workers=0',
    'default_hooks.pictures=None',
]


@pytest.mark.slow
def test_it_trains_every_row_on_one_burn_in(tmp_path, monkeypatch, capsys):
    def run_here(command):
        main(command[3:])
        return SimpleNamespace(poll=lambda: 0, returncode=0)

    write_streets(tmp_path / 'data').rename(tmp_path / 'data/farm')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv('MMDA_DATA', str(tmp_path / 'data'))
    monkeypatch.setattr(launch, 'subprocess', SimpleNamespace(Popen=run_here))
    main(['init'])
    for heading, folder in FILES.items():
        Path('configs', folder, 'farm.py').write_text(listing('own_benchmark.md', heading))
    main(['check', 'configs/source_only/farm.py'])
    main(['reproduce', 'farm', '--cfg-options', *SMALL])

    assert 'Gap closed' in capsys.readouterr().out
    for method, steps in dict(source_only='123', gpa='3', oracle='3').items():
        run = Path('work_dirs', method, 'farm/seed0')
        assert {file.stem for file in run.glob('*.pth')} == {f'iter_{step}' for step in steps}
        assert 'target/AP50_person' in json.loads((run / 'metrics.json').read_text())
