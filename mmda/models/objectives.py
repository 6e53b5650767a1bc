"""The terms of the training loss. Each maps one ``ForwardPass`` to named losses and diagnostics."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from mmda.models.adapters import Adapter, HeadOutputs
from mmda.models.batch import Group, StepInputs
from mmda.models.boxes import BoxBatch
from mmda.models.labellers import WeakView
from mmda.models.self_training import SelfTraining
from mmda.models.step import Step


@dataclass
class ForwardPass:
    """The student's outputs on one batch.

    Attributes:
        heads: Outputs for the labelled images first, and for the unlabelled images last.
        build_step: Builds ``step``. It is called only if an objective reads that.
    """

    inputs: StepInputs
    student: Adapter
    heads: HeadOutputs
    build_step: Callable[[], Step]

    @cached_property
    def step(self) -> Step:
        return self.build_step()


Objective = Callable[[ForwardPass], dict]


def compute_supervised_losses(forward: ForwardPass) -> dict:
    """Compute the stock detector's losses on the labelled images."""
    batch = forward.inputs.batch
    if not batch.num_labelled:
        return {}
    labelled = slice(batch.num_labelled)
    group = Group(batch.samples[labelled], forward.inputs.truth)
    return forward.student.losses(forward.heads[labelled], group)


@dataclass
class SelfTrainingObjective:
    """Pseudo-label or distillation losses on the unlabelled images, named ``teacher.<key>``."""

    settings: SelfTraining
    teacher: Adapter

    def __call__(self, forward: ForwardPass) -> dict:
        step, batch, student = forward.step, forward.inputs.batch, forward.student
        unlabelled = slice(batch.num_labelled - len(batch), None)
        weak = WeakView(batch.images[unlabelled], batch.samples[unlabelled], self.teacher)
        pseudo_labels = forward.inputs.pseudo_labels or self.settings.labeller(weak)
        group, heads = Group(weak.samples, pseudo_labels, is_pseudo=True), forward.heads[unlabelled]
        if self.settings.objective == 'hard':
            losses = student.losses(heads, group)
        else:
            losses = student.distil(heads, group, self.teacher.detector, weak.features)

        results: dict = {
            key: self.settings.weight * (sum(value) if isinstance(value, list) else value)
            for key, value in losses.items()
            if 'loss' in key and (self.settings.regress or 'cls' in key)
        }
        counts = _count_boxes_per_image(pseudo_labels.objects, student.num_classes)
        results['labels'] = counts.sum()
        if step.num_source:
            source_counts = _count_boxes_per_image(step.source_objects, student.num_classes)
            results['source_labels'] = source_counts.sum()
        return _add_prefix('teacher', results | step.by_class('labels', counts))


@dataclass
class NeckObjective:
    """One neck's losses, named ``<name>.<key>``."""

    name: str
    neck: nn.Module

    def __call__(self, forward: ForwardPass) -> dict:
        return _add_prefix(self.name, self.neck(forward.step))


def _count_boxes_per_image(objects: BoxBatch, num_classes: int) -> Tensor:
    """Return the mean count [K] of each class."""
    classes = torch.arange(num_classes, device=objects.labels.device)
    members = (objects.labels[..., None] == classes) & objects.valid[..., None]
    return members.sum(1).float().mean(0)


def _add_prefix(prefix: str, results: dict) -> dict:
    return {f'{prefix}.{key}': value for key, value in results.items()}
