"""The last stages of ``adapt``: exporting the model, and comparing it with its baseline."""

import copy
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from mmengine import Config

from mmda.datasets import ImageRecord
from mmda.datasets.pseudo_labels import hash_images
from mmda.datasets.tiling import Tiling
from mmda.deploy.export import BASELINE_EXPORT, CONFIG, export_model
from mmda.deploy.predictor import Predictor
from mmda.engine import load_checkpoint
from mmda.evaluation.intervals import compare
from mmda.evaluation.thresholds import refit_thresholds
from mmda.models.detection_limits import MAX_UNCROWDED_OBJECTS, raise_detection_limits
from mmda.pseudo_labeling.crowding import count_max_objects, count_per_input, estimate_max_objects
from mmda.pseudo_labeling.labeller import LabellerPredictor
from mmda.pseudo_labeling.thresholds import count_boxes
from mmda.utils.atomic import write_text_atomic
from mmda.utils.progress import print_status
from mmda.workflows.adapt import work_dir as files
from mmda.workflows.adapt.measure import Result, measure, score
from mmda.workflows.adapt.plan import Plan, uses_target
from mmda.workflows.adapt.report import Findings, far_off, write_report
from mmda.workflows.adapt.verdict import UNMEASURED, figures, judge, which_is_higher
from mmda.workflows.labelling import (
    LABELLER,
    LABELLER_CONFIG,
    LABELLER_WEIGHTS,
    PSEUDO_LABELS,
    LabellingJob,
)
from mmda.workflows.stages import Stage


def describe_unlabelled_classes(job: LabellingJob, added_classes: Sequence[str]) -> list[str]:
    """Return a warning for each added class that has no pseudo-label."""
    counts = count_boxes(job.read_labels(), added_classes)
    return [
        f'Warning: the added class {name} has no pseudo-label, so any on the target train as '
        f'background. Only a labeller that has learnt it, or an edit of {PSEUDO_LABELS}, gives one.'
        for name, count in zip(added_classes, counts, strict=True)
        if not count
    ]


@dataclass
class Finalizer:
    """Exports and evaluates a trained run. ``baseline`` is the checkpoint to compare it with."""

    work: files.WorkDir
    cfg: Config
    plan: Plan
    baseline: str
    job: LabellingJob | None

    def get_stages(self) -> list[Stage]:
        """Return the two stages. Training archives their outputs whenever it runs again."""
        return [
            Stage('export', 'Exporting', self._export, [files.EXPORT_CONFIG], self._get_inputs),
            Stage('evaluate', 'Evaluating', self._evaluate, [files.REPORT], self._get_inputs),
        ]

    def _get_inputs(self) -> dict[str, str]:
        val = self.plan.data.val
        return {'--val': hash_images(val.images.images)} if val else {}

    @property
    def _source_holdout(self) -> list[ImageRecord]:
        if self.plan.data.source_val:
            return self.plan.data.source_val.images.images
        is_excluded = 'exclude' in (self.cfg.train_dataloader.dataset.source or ())
        return self.plan.held_out if is_excluded else []

    @cached_property
    def _object_count(self) -> int:
        """The largest number of objects in a scored or pseudo-labelled image."""
        images = list(self._source_holdout)
        if self.plan.data.val:
            images += self.plan.data.val.images.images
        if self.job:
            images += self.job.read_labels()
        return count_max_objects(images, self._tiling)

    @property
    def _tiling(self) -> Tiling | None:
        return Tiling.from_settings(self.cfg.get('tiling'))

    @cached_property
    def _inference_cfg(self) -> Config:
        """The run's config, with detection limits that suit images which it did not train on."""
        cfg = copy.deepcopy(self.cfg)
        raise_detection_limits(cfg.model, self._object_count)
        return cfg

    @cached_property
    def _after(self) -> Result:
        """The adapted model's result. It raises the limits further if the target needs that."""
        checkpoint, cfg = self.work.get_last_checkpoint(self.cfg), self._inference_cfg
        result = self._measure(checkpoint, 'After')
        min_count = max(MAX_UNCROWDED_OBJECTS, self._object_count)
        crowded_images = [
            image
            for image in self.plan.data.target.images
            if image.path in result.found
            and count_per_input(result.found[image.path].boxes, image, self._tiling) > min_count
        ]
        if crowded_images:
            predictor = Predictor.open(checkpoint, cfg)
            count = estimate_max_objects(predictor, crowded_images, result.thresholds)
            if raise_detection_limits(cfg.model, count):
                return self._measure(checkpoint, 'After, with higher detection limits')
        return result

    def _measure(self, checkpoint: str | Path, title: str) -> Result:
        predictor = Predictor.open(checkpoint, self._inference_cfg)
        return measure(predictor, title, self.plan.data, self._source_holdout)

    def _export(self) -> None:
        directory = self.work.path / files.EXPORT
        if self.work.manifest.is_export_edited(files.EXPORT_CONFIG):
            print_status(f'{directory} has your edits, so it is not rewritten')
            return
        checkpoint = load_checkpoint(self.work.get_last_checkpoint(self.cfg))
        export_model(self._inference_cfg, checkpoint, directory, self._after.thresholds)
        self.work.manifest.record_file(files.EXPORT_CONFIG)

    def _export_baseline(self, thresholds: np.ndarray) -> None:
        """Copy the baseline into the work dir, which stands for it after a verdict of "worse"."""
        manifest, config = self.work.manifest, f'{BASELINE_EXPORT}/{CONFIG}'
        if manifest.is_export_edited(config):
            if self.cfg.adapt_arguments.checkpoint:  # Those weights never change.
                return
            manifest.archive([config])
        checkpoint, directory = load_checkpoint(self.baseline), self.work.path / BASELINE_EXPORT
        export_model(self._inference_cfg, checkpoint, directory, thresholds)
        manifest.record_file(config)

    def _evaluate(self) -> None:
        work_dir, data = self.work.path, self.plan.data
        after = self._after  # This settles the detection limits for both models.
        before = self._measure(self.baseline, 'Before')
        findings = self._compare(before, after)
        if findings.verdict.outcome == 'worse':
            self._export_baseline(before.thresholds)
        if self.job:
            self._describe_pseudo_labels(self.job, findings)
        if self.job and self.job.has_labeller:
            self._compare_labeller(self.job, findings)
        findings.lines += far_off(findings, data.classes).values()

        write_report(work_dir / files.REPORT, data, findings, self._get_notes(findings))
        verdict = {k: v for k, v in findings.verdict._asdict().items() if v is not None}
        write_text_atomic(work_dir / files.VERDICT, json.dumps(verdict, indent=2))
        self._write_metrics(work_dir / files.BEFORE, self.baseline, before)
        self._write_metrics(work_dir, self.work.get_last_checkpoint(self.cfg), self._after)
        print_status(*findings.lines)

    def _write_metrics(self, directory: Path, checkpoint: str | Path, result: Result) -> None:
        if val := self.plan.data.val:
            meta = load_checkpoint(checkpoint).meta
            protocol = dict(val.images.protocol, iteration=meta.get('iter'), seed=meta.get('seed'))
            text = result.metrics_text(self.plan.data.classes, protocol)
            write_text_atomic(directory / files.METRICS, text)

    def _compare(self, before: Result, after: Result) -> Findings:
        data = self.plan.data
        added = [data.classes.index(name) for name in data.added]
        comparisons = {d: compare(before.matches[d], m, added) for d, m in after.matches.items()}
        findings = Findings(before, after, comparisons, {}, UNMEASURED)
        for title, labelled in {'Source labels': data.source, '--labelled': data.labelled}.items():
            if labelled:
                images = labelled.images.images
                means = count_boxes(images, data.classes) / len(images)
                # NaN for a class that it does not label, so that no count is an outlier against it.
                findings.references[title] = np.where(means > 0, means, np.nan)
        if source := comparisons.get('source'):
            findings.lines.append(f'On held-out source images, AP50 went {figures(source)}.')
        if target := comparisons.get('target'):
            has_adapted = uses_target(self.cfg.model) or bool(data.labelled)
            findings.verdict = judge(target, after.matches['target'].truth_counts, has_adapted)
            if target.mean:
                old, new, (_, low, high) = target.mean
                findings.verdict = findings.verdict._replace(
                    before=old, after=new, interval=(low, high)
                )
            if target.mean and target.set_apart:
                names = ', '.join(data.classes[label] for label in target.set_apart)
                findings.lines.append(f'Excluded from the verdict, as too rare or new: {names}.')
        return findings

    def _describe_pseudo_labels(self, job: LabellingJob, findings: Findings) -> None:
        scores, images = job.read_scores(), job.read_labels()
        boxes_per_image = count_boxes(images, job.data.classes) / max(1, len(images))
        findings.references['Pseudo-labels'] = boxes_per_image
        line = f'The {scores["labelled_by"]} labelled the target.'
        if 'labeller' in scores:
            line += (
                f' On the source, the labeller scored {scores["labeller"]:.1f} and the starting '
                f'model {scores["starting_model"]:.1f}.'
            )
        findings.lines += [line, *describe_unlabelled_classes(job, self.plan.data.added)]
        added_count, removed_count = job.count_edits()
        if added_count or removed_count:
            findings.lines.append(
                f'Your edits to the pseudo-labels were trained on: {added_count:,} added and '
                f'{removed_count:,} removed. A changed box counts as both.'
            )

    def _compare_labeller(self, job: LabellingJob, findings: Findings) -> None:
        """Score the labeller against the export, and fit its thresholds, on ``--val``."""
        directory, manifest, val = self.work.path / LABELLER, self.work.manifest, self.plan.data.val
        outcome = 'With --val it is compared with the export'
        if val and 'target' in findings.after.matches:
            checkpoint = load_checkpoint(self.work.path / LABELLER_WEIGHTS)
            cfg = checkpoint.config()
            raise_detection_limits(cfg.model, self._object_count)
            predictor = LabellerPredictor(cfg, checkpoint, job.settings.cache_gb)
            matches = score(predictor, val.images.images, 'The labeller')
            if not manifest.is_export_edited(LABELLER_CONFIG):
                thresholds = refit_thresholds(predictor.thresholds, matches)
                export_model(cfg, checkpoint, directory, thresholds)
                manifest.record_file(LABELLER_CONFIG)
            outcome = which_is_higher(compare(findings.after.matches['target'], matches))
        findings.lines.append(f'Labeller: {directory}. {outcome}.')

    def _get_notes(self, findings: Findings) -> list[str]:
        checkpoint = self.cfg.adapt_arguments.checkpoint
        baseline = checkpoint or 'the same detector after as many steps on the source alone'
        lines = [f'"Before" is {baseline}. "After" is the export, which is the last step.']
        if checkpoint and 'source' in findings.comparisons and not self.plan.data.source_val:
            lines.append(
                'If your model was trained on the source images that this run held out, they '
                'inflate "before". --source-val takes images that it never saw.'
            )
        return [*lines, *self.plan.notes, *self.plan.data.warnings]
