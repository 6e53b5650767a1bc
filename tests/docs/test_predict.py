import re
import shlex
import shutil

import pytest

from tests.deploy.common import run, write_video
from tests.docs.pages import DOCS, section
from tests.miniatures import write_image, write_streets
from tests.workflows.adapt.stock_models import write_model


def test_every_snippet_runs_as_pasted(tmp_path, monkeypatch):
    pytest.importorskip('onnxruntime')
    monkeypatch.chdir(tmp_path)
    streets = write_streets(tmp_path / 'data')
    shutil.copytree(streets / 'fog_train', 'new_camera')
    shutil.copytree(streets / 'fog_val', 'few_labelled')
    shutil.copy(streets / 'annotations/fog_val.json', 'few_labelled')
    write_image('street.jpg')
    write_video('clip.mp4', 3)
    run('export', write_model('FasterRCNN', tmp_path)[1], 'out/export')

    programs = []
    page = (DOCS / 'predict.md').read_text(encoding='utf-8') + section('api.md', 'Predictor')
    for language, code in re.findall(r'```(\w+)\n(.*?)```', page, re.DOTALL):
        if language == 'python':
            programs.append({})
            exec(code, programs[-1])
        else:
            for line in code.splitlines():
                run(*shlex.split(line)[1:])

    with_onnx, with_torch = programs
    expected = with_torch['predictor']('street.jpg')
    assert with_onnx['labels'].tolist() == expected.labels.tolist() != []
    assert with_torch['prediction'].name == 'clip_000002.jpg'
    for name in ('clip_boxes/drawn/video.mp4', 'mistakes.html', 'refitted/model.pth', 'drawn.jpg'):
        assert (tmp_path / name).stat().st_size
