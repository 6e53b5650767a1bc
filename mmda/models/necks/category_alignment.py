"""MeGA-CDA: a discriminator for each class, on the cells that its memory attends to."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmda.errors import UserError
from mmda.models.boxes import BoxBatch
from mmda.models.layers import CategoryMemory, GradientReversal, GroupedMLP, MemoryGuidedAttention
from mmda.models.layers.grouped_mlp import select
from mmda.models.losses import MemoryLoss, SimilarityLoss, domain_accuracy
from mmda.models.step import DetectorSpec, FeatureMap, Step
from mmda.models.tensors import masked_mean


class _Slots(NamedTuple):
    """The S classes that one step works on."""

    classes: Tensor | None  # [S]; None where every class has the slot of its own index
    aligned: Tensor  # [S]: whether the class's discriminator takes part
    objects: BoxBatch  # the source's boxes, with their slots as labels


@MODELS.register_module()
class CategoryAlignmentNeck(nn.Module):
    """Memory-guided, category-wise alignment on each of ``layers`` (eqs. 2 to 12).

    Args:
        similarity: ``'learned'`` (eq. 11) or ``'cosine'`` (eq. 10).
        memory: Arguments of ``CategoryMemory``.
        width: Of the hidden layers of the discriminators and similarity networks.
        threshold: The attention above which a cell is attended.
        weight: Of the sum of the classes' losses; the paper's gamma.
        memory_weight: The paper's lambda of 0.1, shared among a memory's 20 items.
        similarity_weight: Of the loss that trains the learned similarity.
        outside_weight: See ``SimilarityLoss``.
        reversal: Scales the discriminators' gradient that reaches the detector.
        reverse_source: False keeps that gradient from the source's features.
        loss: A domain loss; least squares by default.
        attended_only: A class's discriminator is scored on its attended cells alone, and only when
            both domains have some. False is eq. 2 as printed: on every cell of the masked map.
        max_classes: How many classes a step works on, which bounds its time and memory. A detector
            with more aligns those in the batch's source boxes, drawn by lot if they do not fit.
    """

    def __init__(
        self,
        detector: DetectorSpec,
        layers: Sequence[str],
        similarity: str = 'learned',
        memory: dict | None = None,
        width: int = 64,
        threshold: float = 0.5,
        weight: float = 1.0,
        memory_weight: float = 0.005,
        similarity_weight: float = 1.0,
        outside_weight: float = 4.0,
        reversal: float = 0.1,
        reverse_source: bool = True,
        loss: dict | None = None,
        attended_only: bool = True,
        max_classes: int = 8,
    ) -> None:
        super().__init__()
        if max_classes < 1:
            raise UserError(f'max_classes is at least 1, not {max_classes}.')
        self.max_classes = max_classes
        self.attended_only = attended_only
        self.layers = layers
        self.num_classes = classes = detector.num_classes
        self.threshold = threshold
        self.weight = weight
        self.memory_weight = memory_weight
        self.similarity_weight = similarity_weight
        channels = [detector.channels[name] for name in layers]
        self.memories: Any = nn.ModuleList(
            CategoryMemory(classes, c, **(memory or {})) for c in channels
        )
        self.attentions = nn.ModuleList(
            MemoryGuidedAttention(classes, c, similarity, width) for c in channels
        )
        self.discriminators = nn.ModuleList(
            GroupedMLP(classes, [c, width, width, width, 1]) for c in channels
        )
        self.reverse = GradientReversal(reversal)
        self.reverse_source = reverse_source
        self.domain_loss = MODELS.build(loss or {'type': 'LeastSquaresDomainLoss'})
        self.memory_loss = MemoryLoss()
        self.similarity_loss = SimilarityLoss(outside_weight)

    def _attend(
        self, level: int, cells: Tensor, classes: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The attention [S, N] on ``cells`` [N, C], and ``CategoryMemory``'s two outputs."""
        memory = self.memories[level]
        queries, similarity = memory(cells, classes)
        weights = memory.read(similarity)
        attention = self.attentions[level](cells, similarity, weights, memory.items, classes)
        return attention, queries, similarity

    @torch.no_grad()
    def attention(self, name: str, features: FeatureMap) -> Tensor:
        """Each class's attention [K, B, H, W] on the map ``name``, before it is made binary."""
        level, cells = self.layers.index(name), features.cells.flatten(0, 1)
        chunks = torch.arange(self.num_classes, device=cells.device).split(self.max_classes)
        attention = torch.cat([self._attend(level, cells, classes)[0] for classes in chunks])
        return attention.unflatten(1, features.valid.shape)

    def _fill_slots(self, objects: BoxBatch) -> _Slots:
        device = objects.labels.device
        if self.num_classes <= self.max_classes:
            return _Slots(
                None, torch.ones(self.num_classes, dtype=torch.bool, device=device), objects
            )
        is_of_class = objects.labels[..., None] == torch.arange(self.num_classes, device=device)
        is_of_class = is_of_class & objects.valid[..., None]
        present = is_of_class.flatten(0, 1).any(0)
        # Absent classes take the slots that are left, and so learn what they do not look like.
        priority = 2 * present + torch.rand(self.num_classes, device=device)
        classes = priority.topk(self.max_classes).indices
        has_slot, slot = is_of_class.index_select(-1, classes).max(-1)
        return _Slots(
            classes, select(present, classes), replace(objects, labels=slot, valid=has_slot)
        )

    def _discriminate(
        self, level: int, features: FeatureMap, step: Step, slots: _Slots, attended: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Eq. 2's logits [S, N] for the masks ``attended`` [S, N], and which of them are scored."""
        discriminator = self.discriminators[level]
        cells = self.reverse(features.cells, detached=0 if self.reverse_source else step.num_source)
        logits = discriminator(cells.flatten(0, 1), groups=slots.classes)[..., 0]
        if self.attended_only:
            return logits, attended & slots.aligned[:, None]
        # The mask is 1 or 0, so a discriminator sees either the cell itself or the one blank cell.
        blank = discriminator(cells.new_zeros(1, cells.shape[-1]), groups=slots.classes)[..., 0]
        return torch.where(attended, logits, blank), features.valid.flatten() & slots.aligned[
            :, None
        ]

    def _align(
        self, level: int, features: FeatureMap, step: Step, slots: _Slots
    ) -> dict[str, Tensor]:
        source, target = step.split(features.cells)
        source_valid, target_valid = step.split(features.valid.flatten(1))
        member = features.class_masks(slots.objects, len(slots.aligned)).flatten(1)
        source_attention, queries, similarity = self._attend(level, source, slots.classes)
        with torch.no_grad():
            target_attention, *_ = self._attend(level, target, slots.classes)
        self.memories[level].write(queries, similarity, member, slots.classes)

        source_mask = (source_attention > self.threshold) & source_valid
        target_mask = (target_attention > self.threshold) & target_valid
        attended, sizes = torch.cat([source_mask, target_mask], 1), [len(source), len(target)]
        logits, scored = self._discriminate(level, features, step, slots, attended)
        source_scored, target_scored = scored.split(sizes, 1)
        masked_logits = *logits.split(sizes, 1), source_scored, target_scored
        results = {
            'loss': self.weight * self.domain_loss(*masked_logits).sum(),
            'loss_memory': self.memory_weight * self.memory_loss(similarity, member),
        }
        if self.attentions[level].learned:
            background = source_valid & ~member
            if step.source_ignored is not None:
                background = background & ~features.inside(step.source_ignored).flatten()
            loss = self.similarity_loss(source_attention, member, background)
            results['loss_similarity'] = self.similarity_weight * loss

        results['item_cosine'] = self.memories[level].redundancy()
        # A discriminator that sat this step out is shown at chance.
        in_both = source_scored.any(1) & target_scored.any(1)
        by_slot = {
            'acc': torch.where(in_both, domain_accuracy(*masked_logits), 50),
            'source_share': 100 * masked_mean(source_mask, source_valid),
            'target_share': 100 * masked_mean(target_mask, target_valid),
        }
        for key, values in by_slot.items():
            if slots.classes is None:
                results |= step.by_class(key, values)
            else:  # Which class has which slot is known on the device alone.
                results[key] = masked_mean(values, slots.aligned)
        return results

    def forward(self, step: Step) -> dict[str, Tensor]:
        slots = self._fill_slots(step.source_objects)
        return {
            f'{name}.{key}': value
            for level, name in enumerate(self.layers)
            for key, value in self._align(level, step.maps[name], step, slots).items()
        }
