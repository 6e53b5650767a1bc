"""Trains a config that has a ``labeller``: burn-in, the labelling stages, then adaptation."""

import copy
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.registry import RUNNERS
from torch import nn

from mmda.config.load import seed_of
from mmda.datasets.dual_domain import DualDomainDataset
from mmda.datasets.pseudo_labels import hash_images
from mmda.deploy import stock
from mmda.deploy.predictor import Predictor
from mmda.engine import AdaptationRunner
from mmda.engine.distributed import run_on_main_process
from mmda.engine.global_state import silence_current_logger
from mmda.errors import UserError
from mmda.pseudo_labeling.data import LabellingData
from mmda.pseudo_labeling.labeller import LabellerSettings
from mmda.pseudo_labeling.vit import fetch_vit
from mmda.utils.hashing import hash_weights
from mmda.utils.progress import show_progress
from mmda.workflows import labelling
from mmda.workflows.labelling import PSEUDO_LABELS, LabellingJob, StartingModel
from mmda.workflows.stages import Manifest, run_stages


def validate_labeller_config(cfg: Any) -> None:
    """Raise UserError unless the model and the dataset of ``cfg`` can use its ``labeller``."""
    self_training = cfg.model.get('self_training') or {}
    if not (self_training.get('offline') and self_training.get('objective', 'soft')):
        raise UserError(
            "`labeller` has no effect without model.self_training=dict(objective='hard', "
            'offline=True). Set that, or set labeller=None.'
        )
    dataset = cfg.train_dataloader.dataset
    if not dataset.get('target'):
        raise UserError('`labeller` needs a DualDomainDataset with a target in train_dataloader.')
    if dataset.get('pseudo_labels'):
        raise UserError(
            '`labeller` has no effect with train_dataloader.dataset.pseudo_labels. Set one to None.'
        )


def prefetch_vit(cfg: Any, work_dir: Path) -> None:
    """Download the ViT if a labeller remains to be trained, so that a failure comes early."""
    dataset, vit = cfg.train_dataloader.dataset, LabellerSettings.from_config(cfg).vit
    has_ground_truth = dataset.get('source') or dataset.get('labelled')
    if vit and has_ground_truth and not (work_dir / labelling.LABELLER_WEIGHTS).exists():
        fetch_vit(vit)


@RUNNERS.register_module()
class PseudoLabelRunner(AdaptationRunner):
    """What ``AdaptationRunner.from_cfg`` builds for a config that has a ``labeller``."""

    def train(self) -> nn.Module:
        validate_labeller_config(self.cfg)
        prefetch_vit(self.cfg, Path(self.work_dir))
        return super().train()

    def prepare_adaptation(self) -> None:
        """Generate the pseudo-labels, and rebuild the dataloader so that it loads them."""
        if not self.is_data_verified and (reason := self._run_labelling_stages()):
            dataset: DualDomainDataset = self.train_dataloader.dataset
            if not (dataset.source or dataset.labelled):
                raise UserError(f'There is nothing to train on: {reason}.')
            self.logger.warning(
                f'THIS RUN DOES NOT TRAIN ON PSEUDO-LABELS, because {reason}. Train for longer, '
                'with a larger train_cfg.max_iters or labeller.steps, in a new work dir.'
            )
            self.detector.self_training.objective = None  # type: ignore[union-attr,assignment]
            return
        loader: Any = copy.deepcopy(self._train_dataloader)
        loader['dataset']['pseudo_labels'] = str(Path(self.work_dir, PSEUDO_LABELS).absolute())
        loader['sampler'].setdefault('balance_from', self.iter)
        self.train_loop.dataloader = self.build_dataloader(loader, self.seed)

    def _run_labelling_stages(self) -> str | None:
        """Bring the pseudo-labels up to date, and return why they are unusable, if they are."""
        work_dir, model = Path(self.work_dir).absolute(), self.detector
        has_adapted = self.iter > model.burn_in  # type: ignore[operator]
        origin = Path(self.cfg.get('load_from') or work_dir).parent / labelling.LABELLER
        is_branch = has_adapted and origin.is_dir() and not (work_dir / labelling.SCORES).exists()
        if run_on_main_process(lambda: is_branch):
            run_on_main_process(lambda: labelling.copy_labelling_files(origin.parent, work_dir))

        data = LabellingData.from_dataset(self.train_dataloader.dataset)
        settings, pipeline = LabellerSettings.from_config(self.cfg), stock.stock_pipeline(self.cfg)
        starting_model = StartingModel(
            lambda: Predictor(model, pipeline, data.classes, tiling=settings.tiling),
            lambda: hash_weights(model.detector.state_dict()),  # type: ignore[union-attr]
            is_pretrained=not model.burn_in and bool(self.cfg.get('load_from')),
        )
        manifest = Manifest(work_dir)
        job = LabellingJob(manifest, data, settings, seed_of(self.cfg), starting_model)
        run_on_main_process(job.migrate_work_dir)
        if has_adapted and run_on_main_process(lambda: job.has_labels):
            if not run_on_main_process((work_dir / PSEUDO_LABELS).exists):
                raise UserError(
                    f'{work_dir / PSEUDO_LABELS} is missing, and iteration {self.iter} has trained '
                    f'on it. Restore it; {labelling.GENERATED_LABELS} is an unedited copy.'
                )
            inputs = {'target images': hash_images(data.target)}
            stage = labelling.PSEUDO_LABEL_STAGE
            if run_on_main_process(lambda: manifest.get_changed_inputs(stage, inputs)):
                raise UserError(
                    f'The target images changed after {work_dir / PSEUDO_LABELS} was generated, '
                    f'and iteration {self.iter} has trained on it.\nRestore them, or label the new '
                    'ones by resuming the last checkpoint of the burn-in in a new --work-dir.'
                )
        else:
            with show_progress(is_main_process()), silence_current_logger():
                run_stages(manifest, job.get_stages())
            self.logger.info(f'Pseudo-labels: {run_on_main_process(job.read_scores)}')
        return run_on_main_process(job.get_unusable_reason)
