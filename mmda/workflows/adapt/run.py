"""The stages of ``mmda adapt``."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import DATASETS
from mmengine import Config, DefaultScope

from mmda.config.load import seed_of
from mmda.config.paths import relativize_config_paths
from mmda.config.write import config_text
from mmda.datasets import DataArgument, ImageRecord, data_path
from mmda.datasets.pseudo_labels import hash_images, write_pseudo_labels
from mmda.deploy.predictor import Predictor
from mmda.engine import describe_device, load_checkpoint, saved_checkpoints
from mmda.errors import UserError
from mmda.pseudo_labeling.data import LabellingData
from mmda.pseudo_labeling.labeller import LabellerSettings
from mmda.utils.atomic import open_atomic, write_text_atomic
from mmda.utils.hashing import hash_file, hash_weights
from mmda.utils.progress import print_status
from mmda.workflows import labelling
from mmda.workflows.adapt import work_dir as files
from mmda.workflows.adapt.finalize import Finalizer, describe_unlabelled_classes
from mmda.workflows.adapt.kept_classes import label_kept_classes
from mmda.workflows.adapt.plan import Plan, make_plan, uses_target
from mmda.workflows.adapt.verdict import Verdict, read_verdict
from mmda.workflows.adapt.work_dir import WorkDir, open_work_dir
from mmda.workflows.labelling import PSEUDO_LABELS, LabellingJob, StartingModel
from mmda.workflows.pseudo_label_runner import prefetch_vit, validate_labeller_config
from mmda.workflows.stages import Stage, run_stages
from mmda.workflows.training import train_config

STAGE_NAMES = ('data', 'source-only', 'labeller', 'pseudo-labels', 'train', 'export', 'evaluate')


@dataclass(frozen=True)
class AdaptationResult:
    """The result of ``adapt_detector``. What the run has not produced is None.

    Attributes:
        config: The training config.
        pseudo_labels: The COCO file of the target's pseudo-labels.
        export: The directory of the adapted model.
        report: The HTML report.
        verdict: Whether adapting helped.
    """

    work_dir: Path
    config: Path
    pseudo_labels: Path | None
    export: Path | None
    report: Path | None
    verdict: Verdict | None


def build_source_only_settings(cfg: Config) -> dict:
    """Return the settings of the same run with no method and no target."""
    settings = {k: v for k, v in cfg.to_dict().items() if k not in ('adapt_arguments', 'labeller')}
    directory = Path(cfg.work_dir, files.BEFORE)
    settings['work_dir'] = str(directory)
    settings['model'].update(adaptation={}, self_training=None)
    loader = settings['train_dataloader']
    for key in ('labelled', 'pseudo_labels'):
        loader['dataset'].pop(key, None)
    loader['sampler'].update(num_target=0, num_labelled=0)
    relativize_config_paths(settings, directory, directory.parent)
    return settings


@dataclass
class _Run:
    """The stages that follow reading the data."""

    work: WorkDir
    cfg: Config
    plan: Plan
    processes: int

    def get_stages(self) -> list[Stage]:
        cfg, last_checkpoint = self.cfg, self.work.get_last_checkpoint(self.cfg).name
        labelling_stages = [
            Stage(labelling.LABELLER_STAGE, labelling.LABELLER_TITLE, None),
            Stage(labelling.PSEUDO_LABEL_STAGE, labelling.PSEUDO_LABEL_TITLE, None),
        ]
        if self._job:
            labelling_stages = self._job.get_stages()
        finalizer = Finalizer(self.work, cfg, self.plan, self._baseline, self._job)
        return [
            Stage(
                'source-only',
                'Training on the source',
                None if cfg.adapt_arguments.checkpoint else self._train_source_only,
                [f'{files.BEFORE}/{last_checkpoint}'],
            ),
            *labelling_stages,
            Stage(
                'train',
                'Adapting',
                self._train,
                [last_checkpoint],
                self._get_training_inputs,
                self._invalidate_training,
            ),
            *finalizer.get_stages(),
        ]

    @property
    def _baseline(self) -> str:
        """The checkpoint that the result is compared with."""
        if self.cfg.adapt_arguments.checkpoint:
            return self.cfg.load_from
        return str(self.work.path / files.BEFORE / self.work.get_last_checkpoint(self.cfg).name)

    @cached_property
    def _starting_checkpoint(self) -> str:
        """The user's checkpoint, or the source-only run's at the end of the burn-in."""
        if self.cfg.adapt_arguments.checkpoint:
            return self._baseline
        # Extending a run scales the config's burn-in, but not the one that was trained.
        burn_in = load_checkpoint(self._baseline).training_settings().model.get('burn_in', 0)
        return str(Path(self._baseline).with_name(f'iter_{burn_in}.pth'))

    def _get_starting_weights(self) -> str:
        checkpoint = self._starting_checkpoint
        is_missing = not (self.cfg.adapt_arguments.checkpoint or Path(checkpoint).exists())
        return self._baseline if is_missing else checkpoint

    @cached_property
    def _job(self) -> LabellingJob | None:
        if not self.cfg.get('labeller'):
            return None
        with DefaultScope.overwrite_default_scope('mmdet'):
            dataset = DATASETS.build(self.cfg.train_dataloader.dataset)
        starting_model = StartingModel(
            lambda: Predictor.open(self._get_starting_weights(), self.cfg),
            lambda: hash_weights(load_checkpoint(self._get_starting_weights()).detector_weights),
            is_pretrained=bool(self.cfg.adapt_arguments.checkpoint),
        )
        job = LabellingJob(
            self.work.manifest,
            LabellingData.from_dataset(dataset),
            LabellerSettings.from_config(self.cfg),
            seed_of(self.cfg),
            starting_model,
            self.processes,
        )
        job.migrate_work_dir()
        manifest = self.work.manifest
        is_unrecorded = 'train' not in manifest.contents['stages']
        if is_unrecorded and saved_checkpoints(self.work.path) and job.has_labels:
            # An earlier release or `mmda train` trained these, on the labels as generated.
            inputs = self._hash_training_inputs(job.read_labels(labelling.GENERATED_LABELS))
            manifest.record_stage('train', inputs, is_complete=False)
        return job

    def _train_source_only(self) -> None:
        if not Path(self._baseline).exists():
            config = self.work.path / files.BEFORE / files.CONFIG
            write_text_atomic(config, config_text(build_source_only_settings(self.cfg)))
            train_config(config, 'Training on the source', self.processes)

    def _get_training_inputs(self) -> dict[str, str]:
        return self._hash_training_inputs(self._job.read_labels() if self._job else None)

    def _hash_training_inputs(self, pseudo_labels: list[ImageRecord] | None) -> dict[str, str]:
        inputs = {}
        if uses_target(self.cfg.model):
            inputs['target images'] = hash_images(self.plan.data.target.images)
        if pseudo_labels is not None:
            inputs['pseudo-labels'] = hash_images(pseudo_labels)
        elif path := self.cfg.train_dataloader.dataset.get('pseudo_labels'):
            inputs['pseudo-labels'] = hash_file(data_path(path))
        return inputs

    def _validate_pseudo_labels(self) -> None:
        if self._job and (reason := self._job.get_unusable_reason()):
            raise UserError(
                f'Adapting would teach the model that the target is empty: {reason}.\nUse a '
                'larger --iters or a better --checkpoint with a new --work-dir, or add boxes to '
                f'{self.work.path / PSEUDO_LABELS} and pass --resume.'
            )

    def _invalidate_training(self, changed_inputs: list[str]) -> None:
        self._validate_pseudo_labels()
        self.work.archive_training()

    def _train(self) -> None:
        if self.work.get_last_checkpoint(self.cfg).exists():
            return
        self._validate_pseudo_labels()
        if self._job:
            for warning in describe_unlabelled_classes(self._job, self.plan.data.added):
                print_status(warning)
        self.work.begin_training(self.cfg)
        branch_point = ''
        if not self.cfg.adapt_arguments.checkpoint and Path(self._starting_checkpoint).exists():
            branch_point = self._starting_checkpoint
        train_config(self.work.config, 'Adapting', self.processes, branch_point)


def _announce_plan(plan: Plan, processes: int) -> None:
    data = plan.data
    labelled_sets = {
        'Source': data.source,
        'Held-out source': data.source_val,
        'Labelled target': data.labelled,
        'Val': data.val,
    }
    lines = [split.images.describe(title) for title, split in labelled_sets.items() if split]
    lines.append(data.target.describe('Target'))
    if plan.held_out:
        lines.append(f'Held out of training, to score the source on: {len(plan.held_out):,} images')
    process_note = f', in {processes} processes' if processes > 1 else ''
    print_status(*lines, f'Device: {describe_device()}{process_note}', *plan.notes, *data.warnings)


def _write_config_inputs(work_dir: Path, cfg: Config, plan: Plan) -> None:
    """Write the files that the config names."""
    if plan.held_out:  # Rewritten at each launch, because the source may have moved.
        paths = ''.join(f'{image.path}\n' for image in plan.held_out)
        write_text_atomic(work_dir / files.HELD_OUT, paths)
    if plan.start and plan.is_changed and not (path := work_dir / files.START).exists():
        with open_atomic(path) as file:
            torch.save(plan.start.contents, file)
    has_extra_labels = plan.kept and cfg.train_dataloader.dataset.get('extra_labels')
    if has_extra_labels and not (path := work_dir / files.KEPT_LABELS).exists():
        images = label_kept_classes(Predictor.open(cfg.load_from, cfg), plan.data)
        write_pseudo_labels(path, plan.data.classes, images)


def _get_stored_val(work: WorkDir, is_required: bool) -> DataArgument | None:
    """Return the ``--val`` of the previous launch. If its files are gone, raise or return None."""
    if not (setting := work.manifest.contents.get('val')):
        return None
    val = DataArgument.from_setting(setting, '--val')
    if all(Path(path).exists() for path in val.paths):
        return val
    if is_required:
        raise UserError(
            f"This run's --val, {val}, is missing. Restore it or pass its new path. To continue "
            'without --val, pass --target again.'
        )
    print_status(f'The earlier --val, {val}, is missing, and is not used')
    return None


def run_adaptation(
    arguments: Mapping[str, Any],
    work_dir: Path,
    val: DataArgument | None,
    processes: int | None,
    resume: bool,
    stop_after: str,
) -> AdaptationResult:
    """Run the stages up to ``stop_after``. ``arguments`` are the provided fields of ``Request``."""
    with open_work_dir(work_dir) as work:
        request = work.resolve_request(arguments, resume)
        if resume:
            val = val or _get_stored_val(work, is_required='target' not in arguments)
            processes = processes or work.manifest.contents.get('processes')
        processes = processes or 1
        if 0 < (gpu_count := torch.cuda.device_count()) < processes:
            raise UserError(f'--gpus {processes}: this machine has {gpu_count}. Use at most that.')
        request.validate(has_val=bool(val))

        print_status(f'1/{len(STAGE_NAMES)} Reading the data')
        work.migrate_frames(request.target)
        plan = make_plan(request, val, work_dir, processes, work.get_stored_settings())
        _announce_plan(plan, processes)
        cfg = work.write_or_validate_config(plan.settings, plan.inputs, request.iters)
        work.manifest.update(val=val and val.as_setting(), processes=processes)
        _write_config_inputs(work_dir, cfg, plan)
        print_status(f'Config: {work.config} ({request.method}, {cfg.train_cfg.max_iters:,} steps)')

        if cfg.get('labeller'):
            validate_labeller_config(cfg)
        elif stop_after in (labelling.LABELLER_STAGE, labelling.PSEUDO_LABEL_STAGE):
            raise UserError(
                f'--stop-after {stop_after}: --method {request.method} lacks that stage.'
            )
        if stage_count := STAGE_NAMES.index(stop_after):
            if cfg.get('labeller'):
                prefetch_vit(cfg, work_dir)
            stages = _Run(work, cfg, plan, processes).get_stages()[:stage_count]
            run_stages(work.manifest, stages, num_done=1, total=len(STAGE_NAMES))

        def get_output(name: str, stage: str) -> Path | None:
            has_run = STAGE_NAMES.index(stage) <= stage_count and (work_dir / name).exists()
            return work_dir / name if has_run else None

        report = get_output(files.REPORT, 'evaluate')
        return AdaptationResult(
            work_dir,
            work.config,
            pseudo_labels=get_output(PSEUDO_LABELS, 'pseudo-labels'),
            export=get_output(files.EXPORT, 'export'),
            report=report,
            verdict=read_verdict(work_dir / files.VERDICT) if report else None,
        )
