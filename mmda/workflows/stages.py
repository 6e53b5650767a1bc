"""A workflow is a list of stages, each of which is skipped while its inputs are unchanged."""

import itertools
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from mmda.deploy.export import WEIGHTS
from mmda.engine import load_checkpoint
from mmda.engine.distributed import run_on_main_process
from mmda.errors import UserError
from mmda.utils.atomic import write_text_atomic
from mmda.utils.hashing import hash_file
from mmda.utils.progress import print_status

MANIFEST = 'stages.json'
WORK_DIR_FORMAT = 3


@dataclass
class Stage:
    """One step of a workflow.

    Attributes:
        name: Its key in the manifest, and in ``--stop-after``.
        title: What is announced.
        run: Writes the outputs atomically, and continues any interrupted attempt. None if this
            workflow does not need the stage.
        outputs: Files, relative to the work dir, that exist once the stage is complete.
        get_inputs: Returns the content hash of each input, by a name for messages. An input that
            it omits counts as unchanged.
        invalidate: Called with the names of the changed inputs before the stage runs again. It
            moves stale outputs away, or raises UserError if the stage cannot run again.
    """

    name: str
    title: str
    run: Callable[[], None] | None
    outputs: Sequence[str] = ()
    get_inputs: Callable[[], dict[str, str]] = dict
    invalidate: Callable[[list[str]], None] = lambda changed_inputs: None


class Manifest:
    """The record of a work dir's stages and generated files, stored in ``stages.json``.

    With several processes, only rank 0 may use it.
    """

    def __init__(self, work_dir: Path) -> None:
        self.work_dir, self.path = work_dir, work_dir / MANIFEST
        self.contents: dict[str, Any] = dict(format=WORK_DIR_FORMAT, stages={}, files={})
        if self.path.exists():
            try:
                self.contents |= json.loads(self.path.read_bytes())
            except (ValueError, TypeError) as error:
                raise UserError(f'{self.path}: is damaged ({error}). Restore it.') from error
        if (version := self.contents['format']) > WORK_DIR_FORMAT:
            raise UserError(f'{self.path}: has format {version}, from a newer mmda. Upgrade mmda.')

    def update(self, **contents: Any) -> None:
        self.contents |= contents
        write_text_atomic(self.path, json.dumps(self.contents, indent=2))

    def record_stage(self, name: str, inputs: dict[str, str] | None, is_complete: bool) -> None:
        """Record a stage's input hashes. With None, the inputs of its next run are adopted."""
        self.contents['stages'][name] = dict(inputs=inputs, is_complete=is_complete)
        self.update()

    def get_changed_inputs(self, name: str, inputs: dict[str, str]) -> list[str]:
        """Return the names of those ``inputs`` that differ from the stage's record, if any."""
        recorded = self.contents['stages'].get(name, {}).get('inputs')
        if recorded is None:
            return []
        return [key for key, value in inputs.items() if recorded.get(key) != value]

    def record_file(self, name: str) -> None:
        """Record the hash of a generated file, so that an edit to it can be detected."""
        self.contents['files'][name] = hash_file(self.work_dir / name)
        self.update()

    def is_edited(self, name: str) -> bool:
        """Whether the file exists, and is not known to be as it was generated."""
        path = self.work_dir / name
        return path.exists() and self.contents['files'].get(name) != hash_file(path)

    def is_export_edited(self, config_name: str) -> bool:
        """Whether an export's config is also unlike the copy inside its checkpoint."""
        config = self.work_dir / config_name
        if not (self.is_edited(config_name) and config.with_name(WEIGHTS).exists()):
            return self.is_edited(config_name)
        original = load_checkpoint(config.with_name(WEIGHTS)).meta.get('cfg')
        return config.read_text('utf-8', 'surrogateescape') != original

    @cached_property
    def archive_directory(self) -> Path:
        """The unused ``previous_<N>/`` that receives what this launch replaces."""
        candidates = (self.work_dir / f'previous_{number}' for number in itertools.count(1))
        return next(path for path in candidates if not path.exists())

    def archive(self, patterns: Iterable[str], directory: Path | None = None) -> None:
        """Move the files that match the glob ``patterns`` into ``archive_directory``."""
        paths = [path for pattern in patterns for path in self.work_dir.glob(pattern)]
        for path in paths:
            destination = (directory or self.archive_directory) / path.relative_to(self.work_dir)
            destination.parent.mkdir(parents=True, exist_ok=True)
            path.rename(destination)
        if paths:
            print_status(f'Moved the earlier results to {directory or self.archive_directory}')

    def begin_stage(self, stage: Stage, inputs: dict[str, str], heading: str) -> bool:
        """Announce ``stage``, invalidate it if ``inputs`` changed, and return whether to run it."""
        record = self.contents['stages'].get(stage.name, {})
        has_outputs = all((self.work_dir / name).exists() for name in stage.outputs)
        if changed_inputs := self.get_changed_inputs(stage.name, inputs):
            print_status(f'{heading} (changed: {", ".join(changed_inputs)})')
            stage.invalidate(changed_inputs)
        elif stage.outputs and has_outputs and record.get('is_complete'):
            print_status(f'{heading} (up to date)')
            if record['inputs'] is None:
                self.record_stage(stage.name, inputs, is_complete=True)
            return False
        else:
            print_status(heading)
        self.record_stage(stage.name, inputs, is_complete=False)
        return True


def run_stages(
    manifest: Manifest, stages: Sequence[Stage], num_done: int = 0, total: int = 0
) -> None:
    """Run those of ``stages`` that are not up to date. Every rank calls this together.

    Args:
        num_done: The number of the workflow's stages that precede these.
        total: The number of all its stages, if more follow these.
    """
    for number, stage in enumerate(stages, num_done + 1):
        heading = f'{number}/{total or num_done + len(stages)} {stage.title}'
        if stage.run is None:
            print_status(f'{heading} (not needed)')
            continue
        inputs = stage.get_inputs()
        if run_on_main_process(partial(manifest.begin_stage, stage, inputs, heading)):
            stage.run()
            run_on_main_process(partial(manifest.record_stage, stage.name, inputs, True))
