"""MeGA-CDA as its paper is written, one class at a time: the reference for results.

It borrows the weights and settings of a ``CategoryAlignmentNeck`` and none of its code.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmda.models.layers import GroupedMLP
from mmda.models.necks import CategoryAlignmentNeck
from mmda.models.step import FeatureMap, Step


def convolve(networks: GroupedMLP, k: int, maps: Tensor) -> Tensor:
    """The ``k``-th of ``networks`` as 1 x 1 convolutions on ``maps`` [B, C, H, W]."""
    for depth, (weight, bias) in enumerate(zip(networks.weights, networks.biases, strict=True)):
        maps = F.conv2d(maps.relu() if depth else maps, weight[k].T[..., None, None], bias[k, 0])
    return maps


def write(items: Tensor, features: Tensor, temperature: float = 1, nearest: bool = False) -> Tensor:
    """Eqs. 3 and 4: ``items`` [M, C] after writing one class's unit ``features`` [N, C]."""
    dots, written = items @ features.T, []
    for j, item in enumerate(items):
        own = dots.argmax(0) == j if nearest else slice(None)
        written.append(item + (dots[j, own] / temperature).softmax(0) @ features[own])
    return F.normalize(torch.stack(written), dim=1)


def memory_loss(items: Tensor, features: Tensor, margin: float = 1) -> Tensor:
    """Eqs. 5 to 7 for one class, with eq. 6 as a triplet loss."""
    order = (items @ features.T).topk(min(2, len(features))).indices
    nearest = (items - features[order[:, 0]]).norm(dim=1)
    if len(features) == 1:
        return nearest.sum()
    second = (items - features[order[:, 1]]).norm(dim=1)
    return nearest.sum() + (nearest - second + margin).relu().sum()


def retrieve(items: Tensor, queries: Tensor, temperature: float = 1) -> Tensor:
    """Eqs. 8 and 9: the retrieved map [B, C, H, W] for unit ``queries`` of that shape."""
    q = (F.conv2d(queries, items[..., None, None]) / temperature).softmax(1)
    return F.conv2d(q, items.T[..., None, None])


def attend(attention: Any, memory: Any, maps: Tensor) -> list[Tensor]:
    """Eq. 10 or 11: each class's attention [B, H, W] on ``maps``."""
    queries = F.normalize(maps, dim=1)
    seen = convolve(attention.embed_features, 0, maps) if attention.learned else maps
    cosines = []
    for k, items in enumerate(memory.items.clone()):
        retrieved = retrieve(items, queries, memory.temperature)
        if attention.learned:
            retrieved = convolve(attention.embed_retrieved, k, retrieved)
        cosines.append(F.cosine_similarity(seen, retrieved))
    return cosines


def class_mask(features: FeatureMap, step: Step, k: int) -> Tensor:
    """The source cells [B, H, W] centred in a box of class ``k``, or holding its centre."""
    mask = torch.zeros_like(features.valid[: step.num_source])
    for image, objects in enumerate(step.source_objects):
        for box in objects.bboxes[objects.labels == k] / features.stride:
            x1, y1, x2, y2 = (box - 0.5).ceil().long().clamp(min=0).tolist()
            x, y = ((box[:2] + box[2:]) / 2).long().tolist()
            mask[image, min(y1, y) : max(y2, y + 1), min(x1, x) : max(x2, x + 1)] = True
    return mask & features.valid[: step.num_source]


def _mean(values: Tensor) -> Tensor:
    return values.sum() / max(values.numel(), 1)


def align_categories(
    neck: CategoryAlignmentNeck, level: int, step: Step
) -> tuple[dict[str, Tensor], Tensor]:
    """The neck's losses on one of its layers, and the items [K, M, C] after this step's write."""
    features, split = step.maps[neck.layers[level]], step.num_source
    memory: Any = neck.memories[level]
    discriminators: Any = neck.discriminators[level]
    source, valid = features.values[:split], features.valid
    source_attention = attend(neck.attentions[level], memory, source)
    with torch.no_grad():
        target_attention = attend(neck.attentions[level], memory, features.values[split:])
    queries = F.normalize(source, dim=1).permute(0, 2, 3, 1)
    reversed_maps = neck.reverse(features.values)

    domain, similarity = source.new_zeros(()), source.new_zeros(())
    memory_terms, written = [], memory.items.clone()
    for k, items in enumerate(memory.items.clone()):
        inside = class_mask(features, step, k)
        if inside.any():
            own = queries[inside]
            memory_terms.append(memory_loss(items, own, neck.memory_loss.margin))
            written[k] = write(items, own.detach(), memory.temperature, memory.nearest_write)

        missed = _mean((1 - source_attention[k][inside]) ** 2)
        spilt = _mean(source_attention[k][valid[:split] & ~inside].relu() ** 2)
        similarity = similarity + missed + neck.similarity_loss.outside_weight * spilt

        mask = (torch.cat([source_attention[k], target_attention[k]]) > neck.threshold) & valid
        if mask[:split].any() and mask[split:].any():  # Eq. 2, on the attended cells.
            verdict = convolve(discriminators, k, mask[:, None] * reversed_maps)[:, 0].sigmoid()
            domain = domain + ((1 - verdict[:split][mask[:split]]) ** 2).mean()
            domain = domain + (verdict[split:][mask[split:]] ** 2).mean()

    memory_term = sum(memory_terms, source.new_zeros(())) / max(len(memory_terms), 1)
    losses = {'loss': neck.weight * domain, 'loss_memory': neck.memory_weight * memory_term}
    if neck.attentions[level].learned:
        losses['loss_similarity'] = neck.similarity_weight * similarity / len(written)
    return losses, written
