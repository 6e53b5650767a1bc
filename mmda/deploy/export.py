"""An export: a detector as a config and a checkpoint for plain MMDetection."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from mmdet.visualization import get_palette
from mmengine import Config

from mmda.config import load_config
from mmda.config.write import config_text
from mmda.datasets.tiling import Tiling
from mmda.deploy import stock
from mmda.engine.checkpoint import Checkpoint, load_checkpoint
from mmda.engine.work_dir import make_work_dir, saved_checkpoints
from mmda.errors import UserError
from mmda.evaluation.thresholds import DEFAULT_THRESHOLD
from mmda.nesting import nested_dicts
from mmda.utils.atomic import open_atomic

CONFIG, WEIGHTS = 'config.py', 'model.pth'
# In a work dir of `mmda adapt` whose verdict is "worse": the export of the model before adapting.
BASELINE_EXPORT = 'before/export'


def _metainfo(cfg: Config, checkpoint: Checkpoint) -> dict:
    classes = stock.class_names(cfg, checkpoint)
    palette = next(nested_dicts(checkpoint.meta.get('dataset_meta')), {}).get('palette')
    if not (isinstance(palette, list) and len(palette) >= len(classes)):
        palette = get_palette('random', len(classes))
    return dict(classes=classes, palette=[tuple(map(int, rgb)) for rgb in palette[: len(classes)]])


def _stock_settings(cfg: Config, metainfo: dict) -> dict:
    model = stock.stock_model(cfg)
    # DetInferencer reads the pipeline and the palette here, and opens none of the files.
    dataset = dict(
        type='CocoDataset',
        ann_file='test.json',
        data_prefix=dict(img='test/'),
        metainfo=metainfo,
        test_mode=True,
        pipeline=stock.stock_pipeline(cfg),
    )
    settings = dict(
        default_scope='mmdet',
        model=model,
        test_cfg=dict(type='TestLoop'),
        test_dataloader=dict(
            batch_size=1, sampler=dict(type='DefaultSampler', shuffle=False), dataset=dataset
        ),
        test_evaluator=dict(type='CocoMetric', ann_file='test.json'),
        visualizer=dict(type='DetLocalVisualizer'),
    )
    if imports := stock.custom_imports(cfg, with_mmda=bool(stock.mmda_types(model))):
        settings['custom_imports'] = imports
    if stock.has_unused_parameters(cfg):  # An export can be adapted again.
        settings['find_unused_parameters'] = True
    return settings


def export_model(
    cfg: Config, checkpoint: Checkpoint, out_dir: Path, thresholds: Iterable[float] | None = None
) -> list[str]:
    """Write ``config.py`` and ``model.pth``. Returns the parts that still need mmda.

    ``thresholds`` has a score for each class; without it, those of ``cfg`` are kept.
    """
    detector = stock.build_detector(stock.stock_model(cfg), checkpoint)
    metainfo = _metainfo(cfg, checkpoint)
    settings = _stock_settings(cfg, metainfo)
    classes = metainfo['classes']
    scores = thresholds_of(cfg, classes) if thresholds is None else thresholds
    settings['score_thresholds'] = dict(zip(classes, map(float, scores), strict=True))
    if tiling := Tiling.from_settings(cfg.get('tiling')):
        settings['tiling'] = tiling.as_settings()
    text = config_text(settings)
    contents = dict(meta=dict(dataset_meta=metainfo, cfg=text), state_dict=detector.state_dict())
    make_work_dir(out_dir)
    # Both files are complete before either gets its name.
    with open_atomic(out_dir / CONFIG) as config_file, open_atomic(out_dir / WEIGHTS) as file:
        config_file.write(text.encode(errors='surrogateescape'))
        config_file.flush()
        torch.save(contents, file)
    return stock.mmda_types(settings['model'])


def thresholds_of(cfg: Config, classes: Sequence[str]) -> list[float]:
    """The config's ``score_thresholds``, in the order of ``classes``."""
    by_name = cfg.get('score_thresholds') or {}
    if not (
        isinstance(by_name, dict)
        and by_name.keys() <= set(classes)
        and all(isinstance(score, int | float) and 0 <= score <= 1 for score in by_name.values())
    ):
        raise UserError(
            f'score_thresholds is {by_name!r}. Make it a dict of scores from 0 to 1, by the names '
            f'{", ".join(classes)}.'
        )
    return [by_name.get(name, DEFAULT_THRESHOLD) for name in classes]


def _has_worse_verdict(work_dir: Path) -> bool:
    if not (path := work_dir / 'verdict.json').is_file():
        return False
    try:
        return json.loads(path.read_bytes())['outcome'] == 'worse'
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f'{path}: cannot be read ({error!r}). For the adapted model, use {work_dir / "export"}.'
        ) from error


def _find_baseline_files(work_dir: Path) -> tuple[Path, Path] | None:
    """Return the checkpoint and the config of the model that the verdict calls "before"."""
    if (work_dir / BASELINE_EXPORT / WEIGHTS).is_file():
        return work_dir / BASELINE_EXPORT / WEIGHTS, work_dir / BASELINE_EXPORT / CONFIG
    if not (work_dir / CONFIG).is_file():
        return None
    # Work dir format 2 has no export of the baseline, and its config has absolute paths.
    cfg = load_config(work_dir / CONFIG)
    if cfg.adapt_arguments.checkpoint:
        candidates = [work_dir / 'start' / WEIGHTS, Path(cfg.load_from)]
    else:
        candidates = [work_dir / 'before' / f'iter_{cfg.train_cfg.max_iters}.pth']
    return next(((path, work_dir / CONFIG) for path in candidates if path.is_file()), None)


def find_model_files(model: str | Path) -> tuple[str, Path | None]:
    """Return the checkpoint of a work dir, an export or a checkpoint, and an export's config.

    For a work dir whose verdict is "worse", that is the model from before adapting, and a notice
    goes to stderr.

    Raises:
        UserError: If ``model`` is a directory with no export and no finished training run.
    """
    if not (path := Path(model).expanduser()).is_dir():
        return str(model), None
    if _has_worse_verdict(path):
        notice = f'Adapting made the model in {path} worse'
        if baseline := _find_baseline_files(path):
            print(
                f'{notice}, so the model from before adapting is used: {baseline[0]}. For the '
                f'adapted model, which alone detects any added class, use {path / "export"}.',
                file=sys.stderr,
            )
            return str(baseline[0]), baseline[1]
        print(f'{notice}. It is used, as the model from before is not found.', file=sys.stderr)
    for directory in (path / 'export', path):
        if (directory / WEIGHTS).is_file():
            return str(directory / WEIGHTS), directory / CONFIG
    latest = [str(checkpoint) for checkpoint in saved_checkpoints(path)[-1:]]
    if latest and load_checkpoint(latest[0]).is_final:
        return latest[0], None
    example = f', such as {latest[0]}' if latest else ''
    raise UserError(
        f'{path}: holds no export and no finished run. Give the directory of `mmda export` or of a '
        f'finished `mmda adapt` or `mmda train`, or a checkpoint{example}.'
    )


def open_model(
    model: str | Path, config: str | Path | Config | None = None
) -> tuple[Config, Checkpoint]:
    """Load the config and the weights of a work dir, an export or a checkpoint."""
    checkpoint_path, export_config = find_model_files(model)
    checkpoint = load_checkpoint(checkpoint_path)
    if (config := config or export_config) is None:
        return checkpoint.config(), checkpoint
    return config if isinstance(config, Config) else load_config(config), checkpoint
