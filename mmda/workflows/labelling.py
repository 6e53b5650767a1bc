"""The two stages that ``adapt``, ``label`` and ``train`` share, and their files in a work dir."""

import json
import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmda.config.write import config_text
from mmda.datasets.pseudo_labels import hash_images, read_pseudo_labels, write_pseudo_labels
from mmda.datasets.records import ImageRecord
from mmda.datasets.writers.coco import write_coco
from mmda.deploy.export import export_model
from mmda.deploy.predictor import Predictor
from mmda.engine import Checkpoint, load_checkpoint
from mmda.engine.distributed import run_on_main_process
from mmda.errors import UserError
from mmda.evaluation.matching import match
from mmda.evaluation.thresholds import best_thresholds
from mmda.pseudo_labeling import generate
from mmda.pseudo_labeling.data import LabellingData
from mmda.pseudo_labeling.labeller import (
    LabellerPredictor,
    LabellerSettings,
    build_labeller_config,
    build_training_settings,
)
from mmda.pseudo_labeling.vit import hash_vit, load_vit
from mmda.utils.atomic import write_text_atomic
from mmda.utils.hashing import hash_value
from mmda.utils.progress import print_status
from mmda.workflows.stages import Manifest, Stage
from mmda.workflows.training import train_config

LABELLER_STAGE, PSEUDO_LABEL_STAGE = 'labeller', 'pseudo-labels'
LABELLER_TITLE, PSEUDO_LABEL_TITLE = 'Training the labeller', 'Generating pseudo-labels'
PSEUDO_LABELS, LABELLER = 'pseudo_labels.json', 'labeller'
LABELLER_CONFIG, LABELLER_WEIGHTS = 'labeller/config.py', 'labeller/model.pth'
LABELLER_TRAINING, SCORES = 'labeller/training', 'labeller/scores.json'
# The copy against which a user's edits are counted.
GENERATED_LABELS = 'labeller/generated_labels.json'
FORMAT_2_LABELS, FORMAT_2_LABELLER_HASH = 'labeller/target_labels.json', 'labeller/inputs.sha256'


@dataclass(frozen=True)
class StartingModel:
    """The detector before adaptation, which labels the target if the labeller is much worse.

    Attributes:
        is_pretrained: Whether the user supplied its weights, in which case it is trusted to have
            learnt. Otherwise it is the result of this run's burn-in.
    """

    open_predictor: Callable[[], Predictor]
    get_hash: Callable[[], str]
    is_pretrained: bool


@dataclass
class LabellingJob:
    """Produces ``pseudo_labels.json`` and ``labeller/`` in the work dir of ``manifest``."""

    manifest: Manifest
    data: LabellingData
    settings: LabellerSettings
    seed: int
    starting_model: StartingModel | None = None
    processes: int = 1

    @property
    def work_dir(self) -> Path:
        return self.manifest.work_dir

    @property
    def has_labeller(self) -> bool:
        return bool(self.settings.vit and self.data.reference)

    @property
    def has_labels(self) -> bool:
        return (self.work_dir / GENERATED_LABELS).exists()

    def get_stages(self) -> list[Stage]:
        labeller_files = [LABELLER_WEIGHTS, LABELLER_CONFIG]
        return [
            Stage(
                LABELLER_STAGE,
                LABELLER_TITLE,
                self._train_labeller if self.has_labeller else None,
                labeller_files,
                self._get_labeller_inputs,
                lambda _: self.manifest.archive([*labeller_files, LABELLER_TRAINING]),
            ),
            Stage(
                PSEUDO_LABEL_STAGE,
                PSEUDO_LABEL_TITLE,
                self._generate_pseudo_labels,
                [PSEUDO_LABELS],
                self._get_pseudo_label_inputs,
                self._invalidate_pseudo_labels,
            ),
        ]

    def read_labels(self, name: str = PSEUDO_LABELS) -> list[ImageRecord]:
        """Return the target images that a pseudo-label file of the work dir lists."""
        return read_pseudo_labels(self.work_dir / name, self.data.classes, self.data.target)

    def read_scores(self) -> dict[str, Any]:
        return json.loads((self.work_dir / SCORES).read_bytes())

    def count_edits(self) -> tuple[int, int]:
        """Return how many boxes the user added and removed. A changed box counts as both."""
        current, generated = (
            Counter(
                (image.path, box.name, box.ignore, *(round(value, 2) for value in box.xyxy))
                for image in self.read_labels(name)
                for box in image.boxes
            )
            for name in (PSEUDO_LABELS, GENERATED_LABELS)
        )
        return (current - generated).total(), (generated - current).total()

    def get_unusable_reason(self) -> str | None:
        """Return why training on the pseudo-labels would teach that the target is empty, if so."""
        scores = self.read_scores()
        model_name = scores['labelled_by']
        if all(box.ignore for image in self.read_labels() for box in image.boxes):
            return f'{self.work_dir / PSEUDO_LABELS} has no pseudo-label of the {model_name}'
        is_trusted = model_name == generate.STARTING_MODEL and (
            self.starting_model and self.starting_model.is_pretrained
        )
        if scores.get('has_learnt', True) or is_trusted or any(self.count_edits()):
            return None
        return (
            f'the {model_name} has not learnt to detect the labelled objects (at scores of '
            f'{generate.MIN_SCORE_THRESHOLD} or more, its AP50 is under '
            f'{generate.MIN_CONFIDENT_AP50:.0f})'
        )

    def migrate_work_dir(self) -> None:
        """Adopt the labeller and convert the labels of a work dir of format 2."""
        stages = self.manifest.contents['stages']
        if (self.work_dir / FORMAT_2_LABELLER_HASH).exists() and LABELLER_STAGE not in stages:
            self.manifest.record_stage(LABELLER_STAGE, None, is_complete=True)
        if (self.work_dir / FORMAT_2_LABELS).exists() and PSEUDO_LABEL_STAGE not in stages:
            self._write_labels(self.read_labels(FORMAT_2_LABELS))
            self.manifest.record_stage(PSEUDO_LABEL_STAGE, None, is_complete=True)

    def _get_labeller_inputs(self) -> dict[str, str]:
        settings = self.settings
        return {
            'labelled images': hash_images(self.data.training),
            'ViT': hash_vit(str(settings.vit)),
            'labeller settings': hash_value(
                (self.data.classes, settings.steps, settings.scale, settings.tiling, self.seed)
            ),
        }

    def _train_labeller(self) -> None:
        data, settings, directory = self.data, self.settings, self.work_dir / LABELLER_TRAINING
        vit = load_vit(str(settings.vit))
        cfg = build_labeller_config(vit, data, settings)

        def write_training_files() -> None:
            annotation_file = directory / 'annotations.json'
            write_coco(annotation_file, data.classes, [(i.path, i) for i in data.training])
            training = build_training_settings(cfg, settings, annotation_file, self.seed)
            write_text_atomic(directory / 'config.py', config_text(training))

        run_on_main_process(write_training_files)
        train_config(directory / 'config.py', LABELLER_TITLE, self.processes)
        run_on_main_process(lambda: None)  # Waits until rank 0 has written the last checkpoint.
        weights = load_checkpoint(directory / f'iter_{settings.steps}.pth').detector_weights
        weights |= {f'backbone.{key}': value for key, value in vit.weights.items()}
        checkpoint = Checkpoint('The labeller', dict(state_dict=weights))
        predictor = LabellerPredictor(cfg, checkpoint, settings.cache_gb)
        matches = match(generate.detect_scored_images(predictor, data), len(data.classes))

        def export_labeller() -> None:
            if self.manifest.is_export_edited(LABELLER_CONFIG):
                self.manifest.archive([LABELLER_CONFIG])
            export_model(cfg, checkpoint, self.work_dir / LABELLER, best_thresholds(matches))
            self.manifest.record_file(LABELLER_CONFIG)

        run_on_main_process(export_labeller)

    def _get_pseudo_label_inputs(self) -> dict[str, str]:
        return {
            'target images': hash_images(self.data.target),
            'labeller': hash_value(self.has_labeller and self._get_labeller_inputs()),
            'starting model': self.starting_model.get_hash() if self.starting_model else '',
        }

    def _invalidate_pseudo_labels(self, changed_inputs: list[str]) -> None:
        if self.manifest.is_edited(PSEUDO_LABELS):
            raise UserError(
                f'{self.work_dir / PSEUDO_LABELS} has your edits, and the '
                f'{" and the ".join(changed_inputs)} changed after it was generated.\nUndo that '
                'change to keep the edits, or move the file away to generate it again.'
            )
        self.manifest.archive([PSEUDO_LABELS, GENERATED_LABELS, SCORES])

    def _generate_pseudo_labels(self) -> None:
        models: dict[str, Predictor] = {}
        if self.has_labeller:
            checkpoint = load_checkpoint(self.work_dir / LABELLER_WEIGHTS)
            cache_gb = self.settings.cache_gb
            models[generate.LABELLER] = LabellerPredictor(checkpoint.config(), checkpoint, cache_gb)
        if self.starting_model:
            models[generate.STARTING_MODEL] = self.starting_model.open_predictor()
        images, scores = generate.label_target(models, self.data)

        def write_outputs() -> None:
            write_text_atomic(self.work_dir / SCORES, json.dumps(scores, indent=2))
            self._write_labels(images)
            count = sum(not box.ignore for image in images for box in image.boxes)
            print_status(
                f'The {scores["labelled_by"]} generated {count:,} pseudo-labels on '
                f'{len(images):,} images'
            )

        run_on_main_process(write_outputs)

    def _write_labels(self, images: list[ImageRecord]) -> None:
        write_pseudo_labels(self.work_dir / GENERATED_LABELS, self.data.classes, images)
        if self.manifest.is_edited(PSEUDO_LABELS):
            self.manifest.archive([PSEUDO_LABELS])
        write_pseudo_labels(self.work_dir / PSEUDO_LABELS, self.data.classes, images)
        self.manifest.record_file(PSEUDO_LABELS)


def copy_labelling_files(origin: Path, work_dir: Path) -> None:
    """Give a run that branches off the one in ``origin`` that run's labeller and pseudo-labels."""
    ignore = shutil.ignore_patterns(Path(LABELLER_TRAINING).name)
    shutil.copytree(origin / LABELLER, work_dir / LABELLER, ignore=ignore, dirs_exist_ok=True)
    for name in (Manifest(origin).path.name, PSEUDO_LABELS):
        if (origin / name).exists():
            shutil.copyfile(origin / name, work_dir / name)
