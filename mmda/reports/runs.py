"""Finding runs below a folder, and reading what they left. No code of theirs is run."""

import ast
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine import Config

from mmda.config.identity import RunIdentity
from mmda.config.parse import parse_config
from mmda.errors import UserError

_PICTURE = re.compile(r'(features|attention\..+|graph\..+)_(\d+)')


@dataclass
class Run:
    """A work dir. ``metrics`` is empty before an evaluation; a test has no ``config``."""

    folder: Path
    name: str  # of the config
    metrics: dict[str, Any]
    config: Config | None

    @classmethod
    def at(cls, folder: Path) -> 'Run':
        metrics = _read_metrics(folder / 'metrics.json')
        for file in sorted(folder.glob('*.py'), key=_newest_first):
            if config := _read_config(file):
                return cls(folder, file.stem, metrics, config)
        return cls(folder, '', metrics, None)

    @property
    def setup(self) -> RunIdentity | None:
        return RunIdentity.of(self.config) if self.config else None

    @property
    def protocol(self) -> dict[str, Any]:
        """How the metrics were measured, and at which iteration."""
        return {k: v for k, v in self.metrics.get('protocol', {}).items() if k != 'seed'}

    @property
    def seed(self) -> int | None:
        return self.metrics.get('protocol', {}).get('seed')

    @property
    def is_scored_on_training_images(self) -> bool:
        return bool(self.config and self.config.get('scored_on_training_images'))

    @property
    def is_finished(self) -> bool:
        """Whether it has a result: an evaluation on the way is none."""
        last = self.config.train_cfg.get('max_iters') if self.config else None
        return 'target/AP50' in self.metrics and last in (None, self.protocol.get('iteration'))

    def pictures(self) -> dict[str, tuple[int, Path]]:
        """The latest of each picture by name, with its iteration, from training or a test of it."""
        found = sorted(
            (match[1], int(match[2]), file)
            for launches in ('*', 'test/*')
            for file in self.folder.glob(f'{launches}/vis_data/vis_image/*.png')
            if (match := _PICTURE.fullmatch(file.stem))
        )
        return {name: (step, file) for name, step, file in found}


def find_runs(folders: Sequence[Path]) -> list[Run]:
    """The runs at or below ``folders``, each once. What lies inside a run is not searched."""
    found: dict[Path, Path] = {}
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f'{folder}: no such folder. Give a work dir, or a folder above some.')
        if not (below := list(_work_dirs(folder))):
            raise UserError(
                f'{folder}: holds no run (no metrics.json and no curves). Give a work dir of '
                '`mmda train` or `mmda test`, or a folder above some.'
            )
        for work_dir in below:
            found.setdefault(work_dir.resolve(), work_dir)
    return [Run.at(work_dir) for work_dir in found.values()]


def _work_dirs(root: Path) -> Iterator[Path]:
    visited = set()
    for parent, folders, files in os.walk(root, followlinks=True):
        folders.sort()
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
        elif 'metrics.json' in files or any(Path(parent).glob('*/vis_data/scalars.json')):
            folders.clear()
            yield Path(parent)
        visited.add(real)


def _newest_first(file: Path) -> float:
    return -file.stat().st_mtime


def _read_metrics(file: Path) -> dict[str, Any]:
    if not file.exists():
        return {}
    try:
        metrics = dict(json.loads(file.read_bytes()))
        figures = {name: float(value) for name, value in metrics.items() if '/AP50' in name}
        return {**figures, 'protocol': dict(metrics.get('protocol', {}))}
    except (OSError, ValueError, TypeError) as error:
        raise UserError(
            f'{file}: is not a metrics file of mmda ({error}). Write it again with `mmda test`, '
            'or leave its folder out.'
        ) from None


def _read_config(file: Path) -> Config | None:
    """The whole config that training saved; None for any other Python file."""
    try:
        # Nothing is built from it, so a run that imports modules of its own is as good as any.
        lines = map(ast.unparse, ast.parse(file.read_bytes()).body)
        cfg = parse_config('\n'.join(s for s in lines if not s.startswith('custom_imports')))
    except (OSError, SyntaxError, ValueError):
        return None
    return cfg if all(map(cfg.get, ('model', 'train_dataloader', 'train_cfg'))) else None
