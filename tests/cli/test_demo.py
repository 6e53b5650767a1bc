import json

import pytest
from PIL import Image

from mmda.cli.main import main
from mmda.engine import AdaptationRunner
from mmda.workflows.demo import config
from mmda.workflows.demo.run import run_demo


@pytest.mark.parametrize(('flag', 'precision'), [('--amp', 'bf16'), ('--no-amp', 'fp32')])
def test_trains_three_detectors_and_never_overwrites_them(
    flag, precision, tmp_path, monkeypatch, capsys
):
    runners, train = [], AdaptationRunner.train
    monkeypatch.setattr(AdaptationRunner, 'train', lambda self: runners.append(self) or train(self))
    monkeypatch.setattr(config, 'FOLDERS', dict.fromkeys(config.FOLDERS, 4))
    command = ['demo', '--iters', '4', flag, '--work-dir', str(tmp_path / 'demo')]
    main(command)

    assert [runner.optim_wrapper.precision for runner in runners] == [precision] * 3
    printed = capsys.readouterr().out
    for title, method in (('Source only', 'source_only'), ('MeGA-CDA', 'mega_cda'), ('GPA', 'gpa')):
        metrics = json.loads((tmp_path / 'demo' / method / 'metrics.json').read_text())
        assert metrics['protocol']['iteration'] == 4
        assert f'{title:14}{metrics["target/AP50"]:8.1f}' in printed
    with Image.open(tmp_path / 'demo' / 'detections.png') as picture:
        assert picture.size == (3 * 320 + 2 * 6, 30 + 3 * 192 + 2 * 6)

    with pytest.raises(SystemExit):
        main(command)
    assert 'never overwritten' in capsys.readouterr().err


@pytest.mark.slow
def test_both_methods_beat_the_baseline_in_fog(tmp_path):
    results = run_demo(tmp_path, iters=1000, seed=0)
    baseline, mega_cda, gpa = (metrics['target/AP50'] for metrics in results.values())
    assert baseline > 20
    assert min(mega_cda, gpa) > baseline + 10
