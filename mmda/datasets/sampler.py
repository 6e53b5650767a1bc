"""A sampler of fixed source and target counts that is a pure function of (seed, step, rank)."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from mmdet.registry import DATA_SAMPLERS
from mmengine.dist import get_dist_info, sync_random_seed
from torch.utils.data import Sampler

from mmda.datasets.balancing import compute_dataset_weights, weighted
from mmda.datasets.dual_domain import DualDomainDataset, SeededIndex
from mmda.errors import UserError

_BATCH_ORDER = ('source', 'labelled', 'target')


@DATA_SAMPLERS.register_module()
class DualDomainSampler(Sampler):
    """Yields `num_source` source indices, `num_labelled` labelled and `num_target` target ones.

    The counts are for each step and rank, and the dataloader's `batch_size` must be their sum. Each
    part is an endless stream of its own, so none depends on another's count.

    An iteration ends with the epoch, and the next goes on from there. An epoch is one pass over
    the source or, with `num_source=0`, over the target.

    From the step `balance_from` on, source and target images with many or rare objects are drawn
    more often.
    """

    def __init__(
        self,
        dataset: DualDomainDataset,
        num_source: int = 1,
        num_target: int = 1,
        seed: int | None = None,
        num_labelled: int = 0,
        balance_from: int | None = None,
    ) -> None:
        if not isinstance(dataset, DualDomainDataset):
            raise UserError(
                f'DualDomainSampler needs a DualDomainDataset, not a {type(dataset).__name__}.'
            )
        counts = dict(source=num_source, target=num_target, labelled=num_labelled)
        if min(counts.values()) < 0 or (num_source < 1 and dataset.source is not None):
            raise UserError(
                f'A batch of {num_source} + {num_labelled} + {num_target} images is impossible: '
                'the counts must be at least 0, and with a source num_source at least 1.'
            )
        if not any(counts.values()):
            raise UserError('The batch is empty. Set num_target to 1 or more.')
        if num_source and dataset.source is not None and not len(dataset.source):
            raise UserError('The source dataset is empty. Check its path, classes and filter_cfg.')
        if dataset.labelled and not num_labelled:
            raise UserError('The labelled target images would never train. Set num_labelled=1.')
        self.dataset = dataset
        self.num_source, self.num_target, self.num_labelled = counts.values()
        self.batch_size = sum(counts.values())
        self.seed = sync_random_seed() if seed is None else seed
        self.rank, self.world_size = get_dist_info()
        streams, start = {}, 0
        for number, (part, count) in enumerate(counts.items()):
            size = len(getattr(dataset, part) or ())
            if count and not size:
                raise UserError(
                    f'num_{part}={count}, but there are no {part} images. '
                    f'Give DualDomainDataset a `{part}`, or set num_{part}=0.'
                )
            streams[part] = _Stream(self.seed, number, start, size)
            start += size
        paced = next(part for part, count in counts.items() if count)
        self.steps_per_epoch = math.ceil(streams[paced].size / (counts[paced] * self.world_size))
        self._streams = [(streams[part], counts[part]) for part in _BATCH_ORDER]
        self._weighted, self._weighted_from = self._streams, balance_from or 0
        if balance_from is not None:
            for part in ('source', 'target'):
                weights = compute_dataset_weights(getattr(dataset, part))
                streams[part] = replace(streams[part], weights=weights)
            self._weighted = [(streams[part], counts[part]) for part in _BATCH_ORDER]
        self._first_step = 0

    def batch(self, step: int) -> list[SeededIndex]:
        """This rank's indices at a step."""
        turn = step * self.world_size + self.rank
        return [
            SeededIndex(*stream.at(turn * count + offset), self.batch_size)
            for stream, count in (self._streams if step < self._weighted_from else self._weighted)
            for offset in range(count)
        ]

    def start_at(self, step: int) -> None:
        """Make the next iteration begin at a step."""
        self._first_step = step

    def set_epoch(self, epoch: int) -> None:
        # Never backwards: the iteration-based loop counts epochs from 0 again after a resume.
        self._first_step = max(self._first_step, epoch * self.steps_per_epoch)

    def __iter__(self) -> Iterator[SeededIndex]:
        for step in itertools.count(self._first_step):
            yield from self.batch(step)
            if (step + 1) % self.steps_per_epoch == 0:
                self._first_step = step + 1
                return

    def __len__(self) -> int:
        return self.steps_per_epoch * self.batch_size


@dataclass
class _Stream:
    """One shuffle of ``range(start, start + size)`` after another, open at any position."""

    seed: int
    part: int
    start: int
    size: int
    weights: np.ndarray | None = None
    _lap: int = field(default=-1, init=False)

    def at(self, position: int) -> tuple[int, int]:
        """The index at a position, and the seed for its augmentation."""
        lap, offset = divmod(position, self.size)
        if lap != self._lap:
            generator = np.random.default_rng([self.seed, self.part, lap])
            self._order = generator.permutation(self.size)
            self._seeds = generator.integers(2**32, size=self.size)
            if self.weights is not None:
                self._order = weighted(self._order, self.weights, generator.random())
            self._lap = lap
        return self.start + int(self._order[offset]), int(self._seeds[offset])
