"""Trains the demo's three detectors, as ``mmda train`` would."""

import json
from pathlib import Path

from mmda.deploy.predictor import Predictor
from mmda.engine import AdaptationRunner, ProgressHook
from mmda.workflows.demo.config import burn_in_of, demo_config, write_data
from mmda.workflows.demo.picture import draw_column, save_picture
from mmda.workflows.demo.scenes import CLASSES

TITLES = {'source_only': 'Source only', 'mega_cda': 'MeGA-CDA', 'gpa': 'GPA'}
PICTURE = 'detections.png'


def run_demo(work_dir: Path, iters: int, seed: int, amp: bool | None = None) -> dict[str, dict]:
    """Each detector's metrics by title. The picture is left in ``work_dir``.

    ``amp`` forces mixed precision or fp32; None leaves the choice to the hardware.
    """
    write_data(work_dir / 'data')
    scenes = sorted((work_dir / 'data' / 'fog_val').iterdir())[:3]
    results, columns = {}, {}
    for method, title in TITLES.items():
        cfg = demo_config(method, work_dir / 'data', iters, seed)
        cfg.work_dir = str(work_dir / method)
        if amp:
            cfg.optim_wrapper.type = 'AmpOptimWrapper'
        elif amp is not None:
            cfg.precision = 'fp32'
        if method != 'source_only':
            # The burn-in is the baseline's first half, so it is trained once.
            cfg.resume = True
            cfg.load_from = str(work_dir / 'source_only' / f'iter_{burn_in_of(iters)}.pth')
        runner = AdaptationRunner.from_cfg(cfg)
        runner.register_hook(ProgressHook(title))
        runner.train()
        results[title] = metrics = json.loads((work_dir / method / 'metrics.json').read_text())
        pipeline = cfg.val_dataloader.dataset.target.pipeline
        predictor = Predictor(runner.detector, pipeline, CLASSES, thresholds=0.5)
        columns[f'{title}: AP50 {metrics["target/AP50"]:.1f}'] = draw_column(predictor, scenes)
    save_picture(columns, work_dir / PICTURE)
    return results
