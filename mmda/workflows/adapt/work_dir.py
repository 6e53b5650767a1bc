"""The work dir of ``mmda adapt``: nothing in it is lost, and nothing stale is used."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmengine import Config

from mmda.config import load_config
from mmda.config.migration import migrate_stored_config
from mmda.config.overrides import READ_KEYS
from mmda.config.paths import relativize_config_paths, resolve_config_paths
from mmda.config.write import config_text
from mmda.datasets import DataArgument
from mmda.datasets.frame_extraction import adopt_frames
from mmda.engine import locked, saved_checkpoints
from mmda.errors import UserError
from mmda.pseudo_labeling.labeller import LabellerSettings
from mmda.utils.atomic import write_text_atomic
from mmda.utils.hashing import hash_value
from mmda.workflows.adapt.request import Request, to_flag
from mmda.workflows.labelling import LABELLER, PSEUDO_LABELS
from mmda.workflows.stages import MANIFEST, Manifest
from mmda.workflows.video import FRAMES, list_target_videos

CONFIG, REPORT, METRICS, VERDICT = 'config.py', 'report.html', 'metrics.json', 'verdict.json'
EXPORT, EXPORT_CONFIG, BEFORE = 'export', 'export/config.py', 'before'
START, KEPT_LABELS, HELD_OUT = 'start/model.pth', 'kept_classes.json', 'held_out.txt'
RESULTS, INPUTS = (EXPORT, REPORT, METRICS, VERDICT), (START, KEPT_LABELS, HELD_OUT)
FORMAT_2_CHECKSUMS = 'checksums.json'

HEADER = '# Written by `mmda adapt`. Edit it if you like; the same command then trains it.\n'
# MMDetection's inference reads the pipeline from the test dataset.
FOOTER = "test_dataloader['dataset']['pipeline'] = test_pipeline\n"
ELSEWHERE = 'choose another --work-dir'
DATASET_PARTS = ('source', 'labelled', 'target')


@contextmanager
def open_work_dir(path: Path) -> Iterator['WorkDir']:
    """Lock the directory. If it was created for a run that wrote nothing, remove it again."""
    is_new = not path.exists()
    with locked(path):
        try:
            yield WorkDir(path)
        finally:
            if is_new and [file.name for file in path.iterdir()] == ['.lock']:
                (path / '.lock').unlink()
                path.rmdir()


def _hash_flag_settings(settings: dict) -> dict[str, str]:
    """Hash the settings that follow from the arguments, and that a user therefore cannot edit."""
    keys = ('adapt_arguments', 'work_dir', 'resume', 'load_from', 'output_classes', 'tiling')
    values = {key: settings.get(key) for key in keys}
    dataset = settings.get('train_dataloader', {}).get('dataset', {})
    for part in DATASET_PARTS:
        location = {k: v for k, v in (dataset.get(part) or {}).items() if k != 'pipeline'}
        values[f'train_dataloader.dataset.{part}'] = location
    return {key: hash_value(value) for key, value in values.items()}


def _is_path(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, str) and os.path.isabs(value))


def _apply_locations(settings: dict, planned: dict) -> None:
    """Point a stored config at the files of the ``planned`` one, which have the same contents."""
    old_arguments = settings['adapt_arguments']
    settings['adapt_arguments'] = dict(planned['adapt_arguments'], iters=old_arguments['iters'])
    settings['work_dir'] = planned['work_dir']
    if old_arguments['checkpoint']:
        settings['load_from'] = planned['load_from']
    if settings.get('labeller') and old_arguments.get('vit') != planned['adapt_arguments']['vit']:
        settings['labeller']['vit'] = planned['labeller']['vit']
    dataset, planned_dataset = (c['train_dataloader']['dataset'] for c in (settings, planned))
    for part in DATASET_PARTS:
        if old := dataset.get(part):
            # Format 1 has no holdout, and a target has a pipeline only if there is no source.
            omitted = {'exclude', 'pipeline'} - old.keys()
            dataset[part] = {k: v for k, v in planned_dataset[part].items() if k not in omitted}
            if 'pipeline' in old:
                dataset[part]['pipeline'] = old['pipeline']
    if dataset.get('extra_labels'):
        dataset['extra_labels'] = planned_dataset.get('extra_labels')
    for key in ('test_dataloader', 'test_cfg', 'test_evaluator'):
        settings.setdefault(key, planned[key])
    settings['test_dataloader']['dataset'] = dict(
        planned['test_dataloader']['dataset'], pipeline=settings['test_pipeline']
    )


class WorkDir:
    """A locked work dir. Its manifest also has the hashes of the run's inputs and its config."""

    def __init__(self, path: Path) -> None:
        self.path, self.config = path, path / CONFIG
        # Loading a config runs it, and a file of this name can be anything.
        text = b'\n' + self.config.read_bytes() if self.config.is_file() else b''
        if b'\nadapt_arguments =' not in text:
            self._validate_unused()
        self.manifest = Manifest(path)
        if self.is_earlier_format and (path / FORMAT_2_CHECKSUMS).exists():
            checksums = json.loads((path / FORMAT_2_CHECKSUMS).read_bytes())
            files = {name: checksums.get(name) for name in (CONFIG, EXPORT_CONFIG)}
            self.manifest.contents['files'] |= files

    @property
    def is_earlier_format(self) -> bool:
        return self.config.exists() and 'inputs' not in self.manifest.contents

    @property
    def has_trained(self) -> bool:
        has_outputs = any((self.path / name).exists() for name in (EXPORT, LABELLER))
        return has_outputs or any(map(saved_checkpoints, (self.path, self.path / BEFORE)))

    @property
    def is_free(self) -> bool:
        """Whether writing a new config loses nothing."""
        return not (self.manifest.is_edited(CONFIG) or self.has_trained)

    def get_last_checkpoint(self, cfg: Config) -> Path:
        return self.path / f'iter_{cfg.train_cfg.max_iters}.pth'

    def resolve_request(self, arguments: Mapping[str, Any], resume: bool) -> Request:
        """Return the request of ``arguments``, completed by the stored ones if ``resume`` is set.

        Raises:
            UserError: If the work dir holds a run with other settings, or ``resume`` is needed.
        """
        if self.is_free and ('target' in arguments or not (resume and self.config.exists())):
            return Request.from_settings({}, arguments)
        settings = self._read_settings()
        stored = Request.from_settings(settings['adapt_arguments'], {}).as_settings()
        request = Request.from_settings(stored if resume else {}, arguments)
        if self.is_free:
            return request
        changed_flags = []
        for name, value in request.as_settings().items():
            if name == 'iters' and (value or 0) >= settings['train_cfg']['max_iters']:
                continue  # A run can be extended.
            if _is_path(value) and _is_path(stored[name]) and self._may_have_moved(stored[name]):
                continue  # validate_config compares the contents.
            if value != stored[name]:
                changed_flags.append(to_flag(name))
        if changed_flags:
            raise UserError(
                f'{self.path} holds a run with another {" and ".join(changed_flags)}, and is never '
                f'overwritten.\nRepeat the adapt_arguments in {self.config}, or {ELSEWHERE}.'
            )
        if self.has_trained and not resume:
            raise UserError(
                f'{self.path} already holds this run, and is never overwritten.\n'
                f'Pass --resume to continue it, or {ELSEWHERE}.'
            )
        return request

    def migrate_frames(self, target: DataArgument) -> None:
        """Keep the video frames of format 2, since its pseudo-labels belong to those pixels."""
        if not self.is_earlier_format or self.is_free:
            return
        paths = self._read_settings()['train_dataloader']['dataset']['target']['path']
        stored = Path(paths if isinstance(paths, str) else paths[-1])
        directory = self.path / FRAMES / stored.name
        videos = list_target_videos(target)
        if videos and stored.parent.name == FRAMES and directory.is_dir():
            adopt_frames(directory, videos)

    def get_stored_settings(self) -> dict:
        """Return the settings of a config that must be kept, and otherwise an empty dict."""
        return {} if self.is_free else self._read_settings()

    def write_or_validate_config(
        self, planned: dict, inputs: dict[str, str], iters: int | None
    ) -> Config:
        """Write the ``planned`` settings, or keep the existing config if it has the same inputs.

        Args:
            inputs: The content hash of each argument that cannot change, by flag.
            iters: The requested length, which extends the run if it is greater than the config's.
        """
        if self.is_free:
            for name in INPUTS:
                (self.path / name).unlink(missing_ok=True)
            self._write_config(planned, inputs=inputs, trained_config=None)
            return load_config(self.config)
        if self.is_earlier_format:
            self._migrate(planned, inputs)
        self._validate_config(planned, inputs)
        settings = self._read_settings()
        _apply_locations(settings, planned)
        if settings != self._read_settings():
            self._write_config(settings, keep_edits=True)
        is_extended = (iters or 0) > settings['train_cfg']['max_iters']
        if is_extended and iters != settings['adapt_arguments']['iters']:
            settings['train_cfg']['max_iters'] = iters
            self._write_config(settings, keep_edits=True)
        return load_config(self.config)

    def begin_training(self, cfg: Config) -> None:
        """Record the config, and move the results of a run that is extended to ``step_<N>/``."""
        if results := [name for name in RESULTS if (self.path / name).exists()]:
            steps = [int(path.stem.removeprefix('iter_')) for path in saved_checkpoints(self.path)]
            if not steps or steps[-1] > cfg.train_cfg.max_iters:
                raise UserError(
                    f'Cannot extend the run in {self.path} to max_iters={cfg.train_cfg.max_iters}: '
                    f'it has no checkpoint up to that iteration. Increase --iters, or {ELSEWHERE}.'
                )
            self.manifest.archive(results, self.path / f'step_{steps[-1]}')
        self.manifest.update(trained_config=self._hash_editable_settings())

    def archive_training(self) -> None:
        """Move the checkpoints, logs and results away, so that training starts again."""
        launches = [path.parent.name for path in self.path.glob('*/vis_data')]
        self.manifest.archive(
            [*RESULTS, f'{BEFORE}/{METRICS}', *launches, 'last_checkpoint', 'iter_*.pth']
        )

    def _validate_unused(self) -> None:
        patterns = (CONFIG, MANIFEST, PSEUDO_LABELS, *RESULTS, *INPUTS, BEFORE, LABELLER, '*.pth')
        if names := [path.name for pattern in patterns for path in self.path.glob(pattern)]:
            raise UserError(f'{self.path} holds {names[0]}, and is never overwritten: {ELSEWHERE}.')

    def _may_have_moved(self, stored_path: str | dict) -> bool:
        """Earlier formats have no content hashes, so there the stored path must be gone."""
        paths = stored_path['paths'] if isinstance(stored_path, dict) else [stored_path]
        return not (self.is_earlier_format and all(map(os.path.exists, paths)))

    def _read_settings(self, resolve_paths: bool = True) -> dict:
        """Return the config's values as they are written, without scaling its schedule."""
        load_config(self.config)  # Reports a config that does not load.
        cfg = Config.fromfile(self.config)
        migrate_stored_config(cfg)
        if resolve_paths:
            resolve_config_paths(cfg)
        return cfg.to_dict()

    def _hash_editable_settings(self) -> str:
        return hash_value(self._read_settings(resolve_paths=False))

    def _write_config(self, settings: dict, keep_edits: bool = False, **records: Any) -> None:
        """Write ``config.py``. With ``keep_edits``, an edited one is first archived."""
        is_edited = keep_edits and self.manifest.is_edited(CONFIG)
        if is_edited:  # Its values are in `settings`, but its comments are not.
            copy = self.manifest.archive_directory / CONFIG
            write_text_atomic(copy, self.config.read_text('utf-8', 'surrogateescape'))
        settings = Config(settings).to_dict()
        settings['test_dataloader']['dataset'].pop('pipeline', None)
        relativize_config_paths(settings, self.path, self.path)
        # Recorded first and last, so that a kill in between leaves a config that is validated anew.
        self.manifest.contents |= dict(flag_settings=None, variables=list(settings), **records)
        if self.config.exists():
            self.manifest.update()
        write_text_atomic(self.config, HEADER + config_text(settings) + FOOTER)
        if not is_edited:
            self.manifest.record_file(CONFIG)
        if self.manifest.contents.get('trained_config'):
            self.manifest.contents['trained_config'] = self._hash_editable_settings()
        self.manifest.update(flag_settings=_hash_flag_settings(self._read_settings(False)))

    def _migrate(self, planned: dict, inputs: dict[str, str]) -> None:
        """Upgrade a work dir of format 1 or 2, and adopt the current contents of its inputs."""
        settings, cfg = self._read_settings(), load_config(self.config)
        _apply_locations(settings, planned)
        if settings.get('labeller'):
            settings['labeller']['steps'] = LabellerSettings.from_config(cfg).steps
        if (self.path / METRICS).exists() and (self.path / REPORT).exists():
            for name in ('export', 'evaluate'):
                self.manifest.record_stage(name, {}, is_complete=True)
        self._write_config(settings, keep_edits=True, trained_config=True)
        self.manifest.update(inputs=inputs)

    def _validate_config(self, planned: dict, inputs: dict[str, str]) -> None:
        """Raise UserError if an input has changed, or if an edit would have no effect."""
        records, settings = self.manifest.contents, self._read_settings(resolve_paths=False)
        if changed := [
            flag for flag, value in inputs.items() if records['inputs'].get(flag) != value
        ]:
            raise UserError(
                f'The data of {" and ".join(changed)} changed after {self.config} was written, and '
                f'that config has since been edited or trained.\nRestore it, or {ELSEWHERE}.'
            )
        text = self.config.read_text('utf-8', 'replace')
        for name in settings.keys() - {*planned, *records['variables'], *READ_KEYS}:
            if not re.search(rf"""(?<![\w'".]){name}\b(?!\s*=[^=])""", text):
                raise UserError(
                    f'{self.config}: nothing reads {name}, so that edit would do nothing. Change '
                    'the setting where the file has it.'
                )
        hashes = _hash_flag_settings(settings)
        recorded_hashes = records['flag_settings'] or hashes
        if changed := [key for key, value in hashes.items() if recorded_hashes[key] != value]:
            raise UserError(
                f'{self.config}: `mmda adapt` takes {" and ".join(changed)} from its arguments, '
                'so your edit would have no effect.\nUndo it and use the flag, or use `mmda train`.'
            )
        is_finished = (self.path / f'iter_{settings["train_cfg"]["max_iters"]}.pth').exists()
        is_extended = planned['train_cfg']['max_iters'] > settings['train_cfg']['max_iters']
        is_changed = records.get('trained_config') not in (None, hash_value(settings))
        if is_finished and is_changed and not is_extended and records['flag_settings']:
            raise UserError(
                f'{self.config} was edited after its run finished, so the edit would do nothing.\n'
                f'Undo it, or {ELSEWHERE} and edit the config of a --dry-run there.'
            )
