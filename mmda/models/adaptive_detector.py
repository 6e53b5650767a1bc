"""The model of a training run: a stock detector, and what adapts it."""

import copy
import inspect
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.detectors import BaseDetector
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmengine import MessageHub
from mmengine.dist import is_distributed
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mmda.errors import UserError
from mmda.models import checkpoint_keys
from mmda.models.adapters import Adapter, HeadOutputs
from mmda.models.adapters.base import take_images
from mmda.models.assigner import DEFAULT_IGNORE_IOF_THRESHOLD
from mmda.models.batch import Batch, StepInputs
from mmda.models.boxes import Supervision
from mmda.models.ema import ema_update
from mmda.models.fast import FAST_TYPES, swap_types
from mmda.models.ignore_regions import compute_blank_mask, has_ignoring_assigners
from mmda.models.layers import scale_gradient
from mmda.models.objectives import (
    ForwardPass,
    NeckObjective,
    Objective,
    SelfTrainingObjective,
    compute_supervised_losses,
)
from mmda.models.self_training import SelfTraining
from mmda.models.sizes import SizedSamples
from mmda.models.step import FeatureMap, Step
from mmda.models.tensors import upload
from mmda.nesting import nested_dicts

# On a GPU each image's boxes are padded to a power of two, from this one up.
MIN_GPU_BOXES = 64


class DomainAdaptiveDetector(BaseDetector):
    """Holds a stock detector, the ``student``, and necks and a ``teacher`` for training only.

    What is evaluated and exported is ``detector``: the teacher if there is one. A subclass names
    a family's stock class and adapter, and all other arguments go to that class.

    Args:
        adaptation: Necks by name; one set to None is left out.
        self_training: Arguments of ``SelfTraining``, which brings a teacher.
        burn_in: Steps at the start that use the source alone, exactly as a baseline would.
        ramp: Steps after those over which the necks' gradient into the detector grows to full size.
        num_rois: How many of each image's best proposals the necks see.
        fast: Run stock parts as their batched subclasses, which have the same weights.
        frozen_norm: Keep every batch norm's statistics as they are.
    """

    stock_class: type[BaseDetector]
    adapter_class: type[Adapter]

    def __init__(
        self,
        adaptation: dict[str, dict | None] | None = None,
        self_training: dict | None = None,
        burn_in: int = 0,
        ramp: int = 0,
        num_rois: int = 128,
        fast: bool = True,
        frozen_norm: bool = False,
        data_preprocessor: dict | None = None,
        **detector: Any,
    ) -> None:
        super().__init__(data_preprocessor)
        self.burn_in = burn_in
        self.ramp = ramp
        self.num_rois = num_rois
        self.frozen_norm = frozen_norm
        necks = {name: config for name, config in (adaptation or {}).items() if config}
        layers = sorted({name for config in necks.values() for name in _layers_of(config)})
        is_offline = bool(self_training and self_training.get('offline'))
        self.student = self.stock_class(**_prepare_stock_config(detector, fast, is_offline))
        self.student_adapter = self.adapter_class(self.student, layers)
        self.blanks_ignore_regions = not has_ignoring_assigners(self.student)
        self.teacher = None if self_training is None else _frozen_copy(self.student)
        self.adapter = self.adapter_class(self.detector, layers)
        self.self_training = None if self_training is None else SelfTraining(**self_training)
        if self.objective == 'soft' and not self.adapter.can_distil:
            raise UserError(
                "objective='soft' needs Faster R-CNN's heads, with MaxIoUAssigner and "
                "RandomSampler. Set model.self_training.objective='hard' for this detector."
            )
        self.adaptation = nn.ModuleDict()
        if necks:
            self._build_necks(necks)
        self._register_state_dict_hook(checkpoint_keys.to_checkpoint_keys)
        self.register_load_state_dict_post_hook(checkpoint_keys.report_checkpoint_keys)

    def _build_necks(self, configs: dict[str, dict]) -> None:
        # With one seed, the detector starts from the same weights whatever is added to it.
        with torch.random.fork_rng(devices=[]):
            self.spec = self.student_adapter.describe()
            necks = {key: MODELS.build({**c, 'detector': self.spec}) for key, c in configs.items()}
        self.adaptation.update(necks)
        for neck in necks.values():
            if hasattr(neck, 'connect'):
                neck.connect(list(necks.values()))

    @property
    def detector(self) -> BaseDetector:
        return self.student if self.teacher is None else self.teacher

    @property
    def num_classes(self) -> int:
        return self.adapter.num_classes

    @property
    def objective(self) -> str | None:
        return self.self_training.objective if self.self_training else None

    @property
    def adapts(self) -> bool:
        """Whether unlabelled target images play a part once the burn-in has ended."""
        return bool(self.adaptation or self.objective)

    # A training step

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict:
        return self.losses_of(self.step_inputs(batch_inputs, batch_data_samples))

    def step_inputs(self, images: Tensor, samples: SampleList) -> StepInputs:
        """The host's part of a step: the schedule, and sizes and labels as tensors."""
        # Outside a runner there is no schedule to follow.
        iteration = MessageHub.get_current_instance().get_info('iter', math.inf)
        in_burn_in, device = iteration < self.burn_in, images.device
        batch = self._images_in_use(Batch.of(images, samples), iteration)
        batch.samples = SizedSamples.of(batch.samples, device)
        truth = Supervision.of(batch.samples[: batch.num_labelled], device)
        pseudo_labels = self._get_pseudo_labels(batch.samples[batch.num_labelled :], device)
        if not images.is_cpu:
            # Few lengths make few CUDA graphs.
            longest = max(truth.length, pseudo_labels.length if pseudo_labels else 0)
            length = max(MIN_GPU_BOXES, 2 ** math.ceil(math.log2(longest)))
            truth = truth.padded(length)
            pseudo_labels = pseudo_labels and pseudo_labels.padded(length)
        share = (iteration - self.burn_in + 1) / (self.ramp + 1)
        gradient = upload([share], device)[0] if self.adaptation and 0 < share < 1 else 1.0
        return StepInputs(batch, truth, pseudo_labels, in_burn_in, gradient)

    def losses_of(self, inputs: StepInputs) -> dict:
        """The device's part. On the fast heads it takes nothing more from the host."""
        forward = self._run_student(inputs)
        losses: dict = {}
        for objective in self.get_objectives(inputs.in_burn_in):
            losses |= objective(forward)
        return self._with_idle_necks(losses) if inputs.in_burn_in else losses

    def get_objectives(self, in_burn_in: bool = False) -> list[Objective]:
        """Return the terms of the loss, in the order in which they are computed."""
        objectives: list[Objective] = [compute_supervised_losses]
        if in_burn_in:
            return objectives
        if self.self_training and self.objective:
            objectives.append(SelfTrainingObjective(self.self_training, self.adapter))
        return objectives + [NeckObjective(*named_neck) for named_neck in self.adaptation.items()]

    @property
    def _needs_rois(self) -> bool:
        return any(getattr(neck, 'needs_rois', False) for neck in self.adaptation.values())

    def _run_student(self, inputs: StepInputs) -> ForwardPass:
        batch, student = inputs.batch, self.student_adapter
        images = batch.images
        if self.self_training and (self.self_training.in_burn_in or not inputs.in_burn_in):
            preprocessor, with_necks = self.data_preprocessor, bool(self.adaptation)
            images = self.self_training.strong_view(batch, preprocessor, with_necks)
        # Masked copies of the target images may follow the batch's own.
        copied = slice(2 * len(batch) - len(images), None)
        blank_mask = compute_blank_mask(inputs) if self.blanks_ignore_regions else None
        if blank_mask is not None:
            images = images * ~torch.cat([blank_mask, blank_mask[copied]])
        maps, features = student.extract(images)
        samples = batch.samples + batch.samples[copied]
        in_heads = slice(None if self._needs_rois or self.objective else batch.num_labelled)
        heads = student.run_heads(take_images(features, in_heads), samples[in_heads])
        build_step = partial(self._build_step, inputs, maps, heads, blank_mask)
        return ForwardPass(inputs, student, heads, build_step)

    def _images_in_use(self, batch: Batch, iteration: float) -> Batch:
        in_burn_in = iteration < self.burn_in
        needs_source = in_burn_in or self.adaptation or not (self.objective or batch.num_labelled)
        if needs_source and not batch.num_source:
            raise UserError(
                'This batch has no source images. Only self_training with an objective, no necks '
                'and burn_in=0 does without them.'
            )
        if in_burn_in or not self.adapts:
            return batch.first(batch.num_source if in_burn_in else batch.num_labelled)
        if batch.num_labelled == len(batch):
            raise UserError(
                'This method needs target images, and the batch has none. Give train_dataloader a '
                'DualDomainDataset with a target, and a DualDomainSampler with num_target >= 1.'
            )
        return batch

    def _get_pseudo_labels(self, samples: SampleList, device: torch.device) -> Supervision | None:
        """Return the pseudo-labels that the dataset loaded for the unlabelled ``samples``."""
        if not samples:
            return None
        is_offline = bool(self.self_training and self.objective and self.self_training.offline)
        is_loaded = samples[0].get('pseudo_labelled', False)
        if is_offline and not is_loaded:
            raise UserError(
                'model.self_training.offline=True, but the target has no pseudo-labels. Set '
                'train_dataloader.dataset.pseudo_labels to a COCO file; or set `labeller` and '
                "runner_type='AdaptationRunner' to generate one."
            )
        if is_loaded and not is_offline:
            raise UserError(
                'train_dataloader.dataset.pseudo_labels has no effect on this model. Set '
                "model.self_training=dict(objective='hard', offline=True)."
            )
        return Supervision.of(samples, device) if is_offline else None

    def _build_step(
        self,
        inputs: StepInputs,
        maps: dict[str, Tensor],
        heads: HeadOutputs,
        blank_mask: Tensor | None,
    ) -> Step:
        batch, truth, gradient = inputs.batch, inputs.truth, inputs.gradient
        source = slice(batch.num_source)
        step = Step(
            batch.num_source,
            self.feature_maps(take_images(maps, slice(len(batch))), batch.sizes, gradient),
            truth.objects[source],
            self._class_names(),
            source_ignored=truth.ignored[source],
        )
        if blank_mask is not None:  # Blank cells would reveal the domain to a discriminator.
            for feature_map in step.maps.values():
                is_blank = F.interpolate(
                    blank_mask.float(), feature_map.valid.shape[1:], mode='nearest-exact'
                )
                feature_map.valid = feature_map.valid & (is_blank[:, 0] == 0)
        if self._needs_rois:
            step.rois = self.student_adapter.read_rois(heads[: len(batch)], self.num_rois, gradient)
        return step

    def feature_maps(
        self, maps: dict[str, Tensor], sizes: Tensor, gradient: float | Tensor = 1.0
    ) -> dict[str, FeatureMap]:
        """The ``maps`` that necks asked for, of images of ``sizes`` [B, 2]."""
        return {
            name: FeatureMap.of(
                scale_gradient(maps[name], gradient), self.spec.strides[name], sizes
            )
            for name in self.adapter.layers
        }

    def _class_names(self) -> Sequence[str]:
        names = MessageHub.get_current_instance().get_info('dataset_meta', {}).get('classes') or ()
        return names if len(names) == self.num_classes else list(map(str, range(self.num_classes)))

    def _with_idle_necks(self, losses: dict) -> dict:
        """DDP waits for a gradient of every weight. ``BurnInHook`` drops these zeros again."""
        weights = [p.flatten()[0] for p in self.adaptation.parameters() if p.requires_grad]
        if weights and is_distributed():
            key = next(key for key in losses if 'loss' in key)
            term = sum(losses[key]) if isinstance(losses[key], list) else losses[key]
            losses[key] = term + 0 * torch.stack(weights).sum()
        return losses

    def parse_losses(self, losses: dict) -> tuple[Tensor, dict[str, Tensor]]:
        """MMEngine's, but with no mean of a scalar diagnostic: each class has several."""
        unreduced = {k: v for k, v in losses.items() if 'loss' in k or getattr(v, 'ndim', 1) > 0}
        total, reduced = super().parse_losses(unreduced)
        return total, {'loss': total, **losses, **reduced}

    def ema_update(self, iteration: float = math.inf) -> None:
        """Move the teacher towards the student, after the optimizer's step at ``iteration``.

        Until adaptation begins it moves faster at first, to forget the initial weights.
        """
        if self.teacher and self.self_training:
            adapting = self.adapts and iteration >= self.burn_in
            share = max(1 - self.self_training.decay, 0 if adapting else 9 / (iteration + 10))
            is_idle = iteration < self.burn_in and not self.self_training.in_burn_in
            ema_update(self.teacher, self.student, 1 if is_idle else share)

    # What MMEngine and MMDetection ask of a detector

    def init_weights(self) -> None:
        super().init_weights()
        if self.teacher:
            self.teacher.load_state_dict(self.student.state_dict())

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        checkpoint_keys.from_checkpoint_keys(self, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def train(self, mode: bool = True) -> 'DomainAdaptiveDetector':
        super().train(mode)
        if self.teacher:
            self.teacher.eval()
        for module in self.modules() if self.frozen_norm else ():
            if isinstance(module, _BatchNorm):
                module.eval()
        return self

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        return self.detector.extract_feat(batch_inputs)

    def predict(self, *args: Any, **kwargs: Any) -> SampleList:
        return self.detector.predict(*args, **kwargs)

    def _forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.detector._forward(*args, **kwargs)


def _layers_of(neck: dict) -> Sequence[str]:
    """The maps that a neck's config names, or else those that its class does by default."""
    kind = MODELS.get(neck['type']) if isinstance(neck.get('type'), str) else neck.get('type')
    default = getattr(kind and inspect.signature(kind).parameters.get('layers'), 'default', ())
    return neck.get('layers') or (default if isinstance(default, list | tuple) else ())


def _frozen_copy(detector: BaseDetector) -> BaseDetector:
    frozen = copy.deepcopy(detector).requires_grad_(False).eval()
    frozen.is_init = True  # It takes the student's initial weights.
    return frozen


def _prepare_stock_config(detector: dict, fast: bool, is_offline: bool) -> dict:
    """Return a copy of ``detector`` with mmda's subclasses in place of the stock classes."""
    assigner_type = 'IgnoreAwareMaxIoUAssigner'
    types = {'MaxIoUAssigner': assigner_type, **(FAST_TYPES if fast else {})}
    config = swap_types(detector, types)
    if is_offline:  # Pseudo-label files contain ignore regions.
        for settings in nested_dicts(config):
            if settings.get('type') == assigner_type and settings.get('ignore_iof_thr', -1) <= 0:
                settings['ignore_iof_thr'] = DEFAULT_IGNORE_IOF_THRESHOLD
    return config
