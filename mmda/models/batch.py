"""A training batch: source images, then labelled target images, then unlabelled ones."""

from dataclasses import dataclass

import torch
from mmdet.structures import DetDataSample, SampleList
from torch import Tensor

from mmda.errors import UserError
from mmda.models.boxes import Supervision
from mmda.models.sizes import image_sizes


@dataclass
class Group:
    """Images that share one set of detection losses, and the boxes that they learn from."""

    samples: SampleList
    truth: Supervision
    # The boxes are pseudo-labels: the samples may not hold them, and they have no masks.
    is_pseudo: bool = False

    def labelled_samples(self) -> SampleList:
        """As stock heads want them. For pseudo-labels this costs a host sync."""
        if not self.is_pseudo:
            return self.samples
        return [
            DetDataSample(metainfo=sample.metainfo, gt_instances=objects, ignored_instances=ignored)
            for sample, objects, ignored in zip(
                self.samples, self.truth.objects, self.truth.ignored, strict=True
            )
        ]


@dataclass
class Batch:
    """``images`` [B, 3, H, W]. The first ``num_labelled`` have true boxes; the source's lead."""

    images: Tensor
    samples: SampleList
    num_source: int
    num_labelled: int

    @classmethod
    def of(cls, images: Tensor, samples: SampleList) -> 'Batch':
        """From each sample's ``domain`` and ``labelled``, which ``DualDomainDataset`` sets."""
        kinds = [
            0 if sample.get('domain') != 'target' else 1 if sample.get('labelled') else 2
            for sample in samples
        ]
        if kinds != sorted(kinds):
            raise UserError(
                'A batch must hold source images first, then target images. Use DualDomainSampler, '
                'with a batch_size that is the sum of its counts, and no batch_sampler.'
            )
        images = images.contiguous(memory_format=torch.channels_last)
        return cls(images, samples, kinds.count(0), len(kinds) - kinds.count(2))

    def __len__(self) -> int:
        return len(self.samples)

    def first(self, count: int) -> 'Batch':
        """The batch that its first ``count`` images would have been, padding included."""
        if count == len(self):
            return self
        samples = self.samples[:count]
        height, width = (max(sample.pad_shape[axis] for sample in samples) for axis in (0, 1))
        return Batch.of(self.images[:count, :, :height, :width], samples)

    @property
    def sizes(self) -> Tensor:
        """Each image's width and height [B, 2], without any padding, a pipeline's included."""
        return image_sizes(self.samples, self.images.device, 'unpadded_shape')


@dataclass
class StepInputs:
    """All that the host contributes to a step."""

    batch: Batch
    # Of the labelled images.
    truth: Supervision
    # Of the unlabelled images, if the dataset loads them.
    pseudo_labels: Supervision | None
    in_burn_in: bool
    # The share of the necks' gradient that reaches the detector; a tensor while it grows.
    gradient: float | Tensor

    def tensors(self) -> list[Tensor]:
        """Whatever can differ between two steps of one ``signature``."""
        parts = [self.truth, self.pseudo_labels] if self.pseudo_labels else [self.truth]
        boxes = [each for part in parts for each in (part.objects, part.ignored)]
        fields = [field for each in boxes for field in vars(each).values()]
        values = self.batch.images, self.batch.samples.sizes, self.gradient, *fields
        return [value for value in values if isinstance(value, Tensor)]

    @property
    def phase(self) -> tuple[bool, bool]:
        """The burn-in, the ramp or the rest: a run passes through each of them once."""
        return self.in_burn_in, isinstance(self.gradient, Tensor)

    @property
    def signature(self) -> tuple:
        """Steps that agree in this run the same kernels on the fast heads."""
        shapes = (tensor.shape for tensor in self.tensors())
        return *self.phase, self.batch.num_source, self.batch.num_labelled, *shapes
