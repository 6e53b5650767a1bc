"""The runner: distributed start-up, precision, resume, safe loading and the work dir."""

import inspect
import itertools
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import mmengine.device
import torch
from mmengine import Config
from mmengine.device import get_device
from mmengine.dist import is_main_process
from mmengine.optim import OptimWrapper
from mmengine.registry import RUNNERS
from mmengine.runner import Runner
from mmengine.utils import apply_to
from torch import nn
from torch.utils.data import DataLoader

from mmda.config.write import config_text
from mmda.datasets.agreement import declared_names, label_names
from mmda.engine import checkpoint as checkpoints
from mmda.engine.allocator import keep_freed_memory
from mmda.engine.checkpoint import Checkpoint
from mmda.engine.device import describe_device
from mmda.engine.distributed import data_parallel, detector_of, join_cpu_processes
from mmda.engine.loaders import batch_size_of, follow_class_order
from mmda.engine.loop import ResumableLoop
from mmda.engine.optimizer import can_fuse
from mmda.engine.output_classes import with_trained_order
from mmda.engine.precision import choose_precision, prepare_model
from mmda.engine.preemption import start_worker
from mmda.engine.resume import prepare_to_resume, restore_training
from mmda.engine.settings import check_adapts, hook_settings, runner_settings
from mmda.engine.work_dir import checkpoint_to_resume, locked, make_work_dir, save_config
from mmda.errors import UserError
from mmda.utils.atomic import open_atomic
from mmda.version import __version__


# MMDetection's train.py looks in MMEngine's registry, which its own falls back on.
@RUNNERS.register_module()
class AdaptationRunner(Runner):
    """MMEngine's runner with the guarantees of docs/training.md. Build it with ``from_cfg``."""

    model: Any
    # Set by a caller that has verified the training data by content, so that its paths may change.
    is_data_verified = False
    # What the next train, val or test starts from; dropped once its weights are in the model.
    _start: Checkpoint | None = None
    _numbers = itertools.count(1)

    def __init__(self, **settings: Any) -> None:
        # Loggers and visualizers are global by name: runs in one process would share their files.
        settings['experiment_name'] = (
            f'{settings["experiment_name"] or "mmda"}{next(self._numbers)}'
        )
        if settings['visualizer']:
            settings['visualizer'].pop('name', None)
        make_work_dir(settings['work_dir'])
        super().__init__(**settings)

    @classmethod
    def from_cfg(cls, cfg: Config | dict) -> 'AdaptationRunner':
        settings = runner_settings(cfg)
        runner_class = cls
        if cls is AdaptationRunner and settings.get('labeller'):
            runner_class = RUNNERS.get('PseudoLabelRunner')  # type: ignore[assignment]
        return super(AdaptationRunner, runner_class).from_cfg(settings)

    @property
    def detector(self) -> nn.Module:
        return detector_of(self)

    def train(self) -> nn.Module:
        with locked(self.work_dir), warnings.catch_warnings():
            # Schedules rightly step before the optimizer does when it accumulates, and on resuming.
            warnings.filterwarnings('ignore', 'Detected call of `scheduler.step')
            resume_from = checkpoint_to_resume(self.cfg)
            self._resume = resume_from is not None
            self._open(resume_from or self._load_from)
            if self._start is not None:
                if self._resume:
                    prepare_to_resume(self._start, self.cfg, self.detector, self.is_data_verified)
                    self.param_schedulers = self.cfg.get('param_scheduler')
                checkpoints.skip_pretrained_weights(self.detector)
            check_adapts(self.cfg, self.max_iters)
            if self._val_loop is not None:
                self._validate_untiled()
            if is_main_process():
                self.cfg.world_size = self.world_size  # Reports need it: it multiplies the batch.
                save_config(self.cfg)
            return super().train()

    def prepare_adaptation(self) -> None:
        """Called once in each launch, before the first step that follows the burn-in."""

    def val(self) -> dict:
        self._open_for_evaluation()
        return super().val()

    def test(self) -> dict:
        self._open_for_evaluation()
        return super().test()

    # Start-up

    def setup_env(self, env_cfg: dict) -> None:
        if not torch.cuda.is_available():
            keep_freed_memory()
            if get_device() == 'mps':  # Apple's GPU, on which nothing here has been tried.
                mmengine.device.utils.DEVICE = 'cpu'
        join_cpu_processes(self.launcher)
        super().setup_env(env_cfg)

    def _log_env(self, env_cfg: dict) -> None:
        self.logger.info(
            f'mmda {__version__}, torch {torch.__version__}, seed {self.seed}, '
            f'work dir {self.work_dir}, {self.world_size} x {describe_device()}'
        )

    def register_default_hooks(self, hooks: dict | None = None) -> None:
        super().register_default_hooks(hook_settings(self.cfg))

    def get_hooks_info(self) -> str:
        return ', '.join(type(hook).__name__ for hook in self.hooks)

    def dump_config(self) -> None:
        """Left to ``train``, which first makes sure that the work dir is not another run's."""

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        prepare_model(model)
        if torch.cuda.is_available():
            model.data_preprocessor._non_blocking = True  # type: ignore[union-attr,assignment]
        if not self.distributed or model_wrapper_cfg is not None:
            return super().wrap_model(model_wrapper_cfg, model)
        if self.cfg.get('sync_bn'):
            model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
        search = self.cfg.get('find_unused_parameters', False)
        return data_parallel(model.to(get_device()), find_unused_parameters=search)

    @staticmethod
    def build_dataloader(
        dataloader: DataLoader | dict, seed: int | None = None, diff_rank_seed: bool = False
    ) -> DataLoader:
        if isinstance(dataloader, dict):
            dataloader = {**dataloader, 'batch_size': batch_size_of(dataloader)}
            if not dataloader.get('num_workers'):
                dataloader.update(persistent_workers=False, prefetch_factor=None)
        loader = Runner.build_dataloader(dataloader, seed, diff_rank_seed)
        loader.worker_init_fn = partial(start_worker, loader.worker_init_fn)
        return loader

    def build_train_loop(self, loop: Any) -> ResumableLoop:
        if isinstance(loop, ResumableLoop):
            return loop
        options = {key: v for key, v in loop.items() if key not in ('type', 'by_epoch', '_scope_')}
        if loop.get('type') not in (None, 'IterBasedTrainLoop', 'EpochBasedTrainLoop'):
            raise UserError(
                f'train_cfg.type = {loop["type"]!r}: AdaptationRunner has a loop of its own. Use '
                "'IterBasedTrainLoop' or 'EpochBasedTrainLoop'."
            )
        if unknown := options.keys() - inspect.signature(ResumableLoop).parameters.keys():
            raise UserError(f'train_cfg.{unknown.pop()} is no setting. Check its spelling.')
        return ResumableLoop(self, self._train_dataloader, **options)

    def build_optim_wrapper(self, optim_wrapper: Any) -> OptimWrapper:
        if isinstance(optim_wrapper, OptimWrapper):
            return optim_wrapper
        options = dict(optim_wrapper)
        amp = options.get('type') == 'AmpOptimWrapper'
        options.pop('loss_scale', None)
        dtype = {'float16': 'fp16', 'bfloat16': 'bf16'}.get(options.pop('dtype', None))
        precision = choose_precision(dtype or self.cfg.get('precision', 'auto'), amp, self.detector)
        self.logger.info(f'Training in {precision}')
        options.update(type='mmdet.PrecisionOptimWrapper', precision=precision)
        if can_fuse(options['optimizer']):
            options['optimizer'] = {**options['optimizer'], 'fused': True}
        return super().build_optim_wrapper(options)

    def scale_lr(self, optim_wrapper: OptimWrapper, auto_scale_lr: dict | None = None) -> None:
        if isinstance(self._train_dataloader, dict):
            self._train_dataloader['batch_size'] = batch_size_of(self._train_dataloader)
        super().scale_lr(optim_wrapper, auto_scale_lr)

    def _init_model_weights(self) -> None:
        # Building the necks drew random numbers; a method's detector must start as its baseline's.
        self.set_randomness(**self._randomness_cfg)
        super()._init_model_weights()

    # Checkpoints

    def _open(self, path: str | None) -> None:
        if path and not self._has_loaded:
            self._start = with_trained_order(self.cfg, checkpoints.load_checkpoint(path))
            loaders = [self._train_dataloader, self._val_dataloader, self._test_dataloader]
            follow_class_order(loaders, self._start.classes)

    def _open_for_evaluation(self) -> None:
        self._validate_untiled()
        self._resume = False
        self._open(self._load_from)

    def _validate_untiled(self) -> None:
        if self.cfg.get('tiling'):
            raise UserError(
                'This config sets `tiling`, but the val and test loops take whole images. Score '
                'the model with `mmda evaluate`, and train with val_dataloader=None.'
            )

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict:
        checkpoint = checkpoints.load_checkpoint(filename)
        self._load(checkpoint, resume=False)
        return checkpoint.contents

    def load_or_resume(self) -> None:
        start, self._start = self._start, None
        if start is not None:
            self._load(start, self._resume)
            if self._resume:
                restore_training(start, self)

    def _load(self, checkpoint: Checkpoint, resume: bool) -> None:
        self.call_hook('after_load_checkpoint', checkpoint=checkpoint.contents)
        loops = (self._train_loop, self._test_loop, self._val_loop)
        loop = next((loop for loop in loops if hasattr(loop, 'dataloader')), None)
        dataset = loop and loop.dataloader.dataset
        classes = declared_names(dataset)
        new_classes = bool(classes) and classes != checkpoint.classes != label_names(dataset)
        fine_tuning = isinstance(loop, ResumableLoop) and not resume
        if new_classes and checkpoint.classes and not fine_tuning:
            raise UserError(
                f'{checkpoint.path} detects {checkpoint.classes}; the data has {classes}.'
                "\nGive the data set metainfo=dict(classes=...) with the checkpoint's names."
            )
        weights = checkpoint.state_dict if resume else checkpoint.detector_weights
        # Test-time augmentation wraps the detector once more.
        model = getattr(self.detector, 'module', self.detector)
        checkpoints.load_weights(model, weights, checkpoint.path, new_classes and fine_tuning)
        self._has_loaded = True
        self.logger.info(f'Loaded {checkpoint.path}')

    def save_checkpoint(
        self,
        out_dir: str,
        filename: str,
        *args: Any,
        save_optimizer: bool = True,
        meta: dict | None = None,
        **kwargs: Any,
    ) -> None:
        meta = {**self._checkpoint_meta(), **(meta or {})}
        contents = {'meta': meta, 'state_dict': dict(self.detector.state_dict())}
        if save_optimizer:
            contents['optimizer'] = self.optim_wrapper.named_state(self.detector)
        self.call_hook('before_save_checkpoint', checkpoint=contents)
        if not is_main_process():
            return
        contents = apply_to(contents, torch.is_tensor, lambda tensor: tensor.cpu().contiguous())
        with open_atomic(Path(out_dir, filename)) as file:
            torch.save(contents, file)
        self.logger.info(f'Saved {Path(out_dir, filename)}')

    def _checkpoint_meta(self) -> dict[str, Any]:
        info = self.message_hub.runtime_info
        metainfo = getattr(self.train_dataloader.dataset, 'metainfo', {})
        return {
            'mmda_format': checkpoints.FORMAT,
            'mmda_version': __version__,
            'iter': self.iter,
            'epoch': self.epoch,
            'seed': self.seed,
            'cfg': config_text(self.cfg.to_dict()),
            'dataset_meta': {k: metainfo[k] for k in ('classes', 'palette') if k in metainfo},
            'best': {key: value for key, value in info.items() if key.startswith('best_')},
        }
