"""Greedy NMS, a band of boxes at a time: its memory is fixed, and it stops once enough are kept."""

import triton
import triton.language as tl
from torch import Tensor

from mmda.models.fast.kernels._boxes import load_boxes, overlap

BAND, ROWS, WARPS = 2048, 128, 8


@triton.jit(do_not_specialize=['first', 'total', 'limit'])
def _compare(
    boxes, groups, alive, clashes, result, counts, threshold, first, total, limit,
    BAND: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """Compares ROWS of the band with 32 better boxes.

    A clash with a box of the band becomes a bit, and one with a box kept earlier ends a row's life.
    """
    image, word, lane = tl.program_id(2), tl.program_id(1), tl.arange(0, 32)
    start, count = tl.program_id(0) * ROWS, tl.load(counts + image)
    in_band, slot = word < BAND // 32, 32 * word - BAND
    is_needed = tl.where(in_band, 32 * word < start + ROWS, slot < count)
    if is_needed & (count < limit):
        own, at = start + tl.arange(0, ROWS), image * total
        rows, slots = first + own, slot + lane
        kept = tl.load(result + image * limit + slots, (slots >= 0) & (slots < count), total)
        others = tl.where(in_band, first + 32 * word + lane, kept.to(tl.int32))
        x1, y1, x2, y2 = load_boxes(boxes, at + rows, rows < total)
        ox1, oy1, ox2, oy2 = load_boxes(boxes, at + others, others < total)
        shared, union = overlap(x1, y1, x2, y2, ox1, oy1, ox2, oy2)
        group = tl.load(groups + at + rows, rows < total).to(tl.int32)
        other_group = tl.load(groups + at + others, others < total).to(tl.int32)
        rivals = (group[:, None] == other_group[None, :]) & (others[None, :] < rows[:, None])
        bits = tl.sum((rivals & (shared > threshold * union)).to(tl.int32) << lane[None, :], 1)
        if in_band:
            tl.store(clashes + (image * BAND + own) * (BAND // 32) + word, bits)
        else:
            tl.store(alive + at + rows, 0, (bits != 0) & (rows < total))


@triton.jit(do_not_specialize=['first', 'total', 'limit'])
def _settle(
    alive, clashes, result, counts, first, total, limit, BAND: tl.constexpr, ROWS: tl.constexpr
):
    """Goes through one image's band in order, and adds the boxes that survive to the result."""
    image, words = tl.program_id(0), tl.arange(0, BAND // 32)
    count, start, kept = tl.load(counts + image), 0, tl.zeros([BAND // 32], tl.int32)
    while (start < tl.minimum(BAND, total - first)) & (count < limit):
        own = start + tl.arange(0, ROWS)
        can_live = tl.load(alive + image * total + first + own, first + own < total, 0) != 0
        bits = tl.load(clashes + (image * BAND + own[:, None]) * (BAND // 32) + words[None, :])
        own_bit = tl.where(own[:, None] // 32 == words[None, :], 1 << (own[:, None] % 32), 0)
        # Each round settles one more row at least, and a few settle all.
        keep, with_these, changes = tl.zeros([ROWS], tl.int32), kept, 1
        while changes > 0:
            is_hit = tl.max(((bits & with_these[None, :]) != 0).to(tl.int32), 1) > 0
            keep = (can_live & ~is_hit).to(tl.int32)
            updated = kept | tl.sum(own_bit * keep[:, None], 0)
            changes, with_these = tl.max((updated != with_these).to(tl.int32), 0), updated
        slot = count + tl.cumsum(keep, 0) - 1
        tl.store(result + image * limit + slot, first + own, (keep > 0) & (slot < limit))
        count, start, kept = count + tl.sum(keep, 0), start + ROWS, with_these
    tl.store(counts + image, count)


def nms(boxes: Tensor, groups: Tensor, valid: Tensor, threshold: float, limit: int) -> Tensor:
    """The rows [B, limit] that survive of ``boxes`` [B, N, 4], which come best first; then -1."""
    images, total = valid.shape
    boxes, groups, alive = boxes.float().contiguous(), groups.contiguous(), valid.int().contiguous()
    result, counts = groups.new_full((images, limit), -1), alive.new_zeros(images)
    state = alive, alive.new_empty(images, BAND, BAND // 32), result, counts
    for first in range(0, total, BAND):
        sizes = first, total, limit, BAND, ROWS
        grid = BAND // ROWS, triton.cdiv(BAND + min(first, limit), 32), images
        _compare[grid](boxes, groups, *state, threshold, *sizes)
        _settle[(images,)](*state, *sizes, num_warps=WARPS)
    return result
