import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from mmda.cli.main import main
from mmda.deploy.predictor import Predictor
from mmda.engine import load_checkpoint
from tests.miniatures import write_streets
from tests.processes import ROOT
from tests.workflows.adapt.commands import serve_backbone, write_video
from tests.workflows.adapt.stock_models import CLASSES, write_model

pytestmark = pytest.mark.usefixtures('accept_untrained_models')


@pytest.mark.slow
def test_every_command_of_the_guide_runs(tmp_path, monkeypatch):
    pytest.importorskip('onnxruntime')
    streets = write_streets(tmp_path / 'data')
    folders = dict(labelled='day_train', few_labelled='fog_val', twenty='night_val')
    for name, folder in folders.items():
        shutil.copytree(streets / folder, tmp_path / name)
        shutil.copy(streets / 'annotations' / f'{folder}.json', tmp_path / name / 'labels.json')
    shutil.copytree(streets / 'fog_train', tmp_path / 'new_camera')
    write_video(tmp_path / 'clip.mp4', frames=6)
    write_model('FasterRCNN', tmp_path)
    serve_backbone(monkeypatch, tmp_path)
    monkeypatch.chdir(tmp_path)

    names = {}
    guide = (ROOT / 'docs' / 'adapt.md').read_text()
    for language, code in re.findall(r'```(sh|python)\n(.*?)```', guide, re.DOTALL):
        if language == 'python':
            exec(code, names)
            continue
        code = code.replace('iter_1000', 'iter_3').replace('--iters 4000', '--iters 4')
        for line in code.replace('\\\n', '').strip().splitlines():
            program, command, *words = shlex.split(line)
            assert program == 'mmda'
            main([command, *['--iters=3'] * (command == 'adapt'), *words])

    [code, _] = re.findall(r'```python\n(.*?)```', (ROOT / 'docs/api.md').read_text(), re.DOTALL)
    exec(code.replace("'out'", "'api', iters=2").replace('deployed', 'copy'), {})

    assert Path('copy/model.pth').exists() and Path('reviewed/export/model.pth').exists()
    assert len(names['results']['predictions']) == 4
    for folder in ('out', 'new', 'new/step_3', 'few_shot'):
        assert 'target/AP50' in json.loads(Path(folder, 'metrics.json').read_text())
    for model in ('model.onnx', 'out/labeller', 'offline', 'no_source', 'tuned', 'deployed'):
        assert Predictor.open(model).classes == CLASSES
    assert not Path('offline/labeller/model.pth').exists()
    assert load_checkpoint('vehicles/export/model.pth').classes == ('car', 'truck')
    assert [video.suffix for video in Path('boxes/drawn').iterdir()] == ['.mp4']
