import itertools
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mmengine.runner.loops import _InfiniteDataloaderIterator
from torch.utils.data import DataLoader

from mmda.datasets import DualDomainDataset, DualDomainSampler
from mmda.errors import UserError


class Sizes(DualDomainDataset):
    def __init__(self, source, target, labelled):
        self.source = None if source is None else range(source)
        self.target, self.labelled = range(target), range(labelled)

    def __getitems__(self, indices):
        return indices


def make(source=5, target=7, num_source=1, num_target=1, seed=0, rank=0, ranks=1, **options):
    with mock.patch('mmda.datasets.sampler.get_dist_info', return_value=(rank, ranks)):
        dataset = Sizes(source, target, options.pop('labelled', 0))
        return DualDomainSampler(dataset, num_source, num_target, seed, **options)


def stream(sampler, steps):
    return [index for step in steps for index in sampler.batch(step)]


setups = st.fixed_dictionaries(
    dict(
        source=st.integers(1, 9),
        target=st.integers(1, 9),
        num_source=st.integers(1, 4),
        num_target=st.integers(0, 4),
        seed=st.integers(0, 2**32 - 1),
        ranks=st.integers(1, 3),
    )
)
quickly = settings(max_examples=40)


@quickly
@given(setups)
def test_ranks_together_go_through_each_domain_lap_by_lap(setup):
    samplers = [make(**setup, rank=rank) for rank in range(setup['ranks'])]
    batches = [sampler.batch(step) for step in range(20) for sampler in samplers]
    split, first_target = setup['num_source'], setup['source']
    assert {len(batch) for batch in batches} == {split + setup['num_target']}
    for part, domain in (
        (slice(split), range(first_target)),
        (slice(split, None), range(first_target, first_target + setup['target'])),
    ):
        drawn = [index.sample for batch in batches for index in batch[part]]
        for start in range(0, len(drawn) - len(domain) + 1, len(domain)):
            assert sorted(drawn[start : start + len(domain)]) == list(domain)
    seeds = [index.seed for batch in batches for index in batch]
    assert len(set(seeds)) == len(seeds)


@quickly
@given(setups, st.integers(0, 50))
def test_source_stream_ignores_the_target(setup, step):
    baseline = make(**{**setup, 'target': 0, 'num_target': 0}).batch(step)
    adapted = make(**setup).batch(step)[: setup['num_source']]
    assert [index[:2] for index in adapted] == [index[:2] for index in baseline]


@quickly
@given(setups, st.integers(0, 30) | st.just(10**12))
def test_iteration_loop_follows_the_steps_from_any_start(setup, start):
    sampler = make(**setup)
    sampler.start_at(start)
    loader = DataLoader(sampler.dataset, sampler.batch_size, sampler=sampler, collate_fn=list)
    with mock.patch('mmengine.runner.loops.time'), mock.patch('mmengine.runner.loops.print_log'):
        batches = _InfiniteDataloaderIterator(loader)
        sampler.set_epoch(0)  # as DistSamplerSeedHook does
        drawn = list(itertools.islice(batches, 12))
    assert drawn == [make(**setup).batch(step) for step in range(start, start + 12)]


@quickly
@given(setups, st.integers(0, 5))
def test_epoch_loop_ends_and_resumes(setup, first_epoch):
    sampler = make(**setup)
    length = len(sampler) // sampler.batch_size
    assert length == -(-setup['source'] // (setup['num_source'] * setup['ranks']))
    for epoch in range(first_epoch, first_epoch + 2):
        sampler.set_epoch(epoch)
        assert list(sampler) == stream(make(**setup), range(epoch * length, (epoch + 1) * length))


@quickly
@given(setups, st.integers(0, 50))
def test_labelled_images_come_between_source_and_target_and_change_neither(setup, step):
    batch = [index[:2] for index in make(**setup, labelled=3, num_labelled=3).batch(step)]
    split, first = setup['num_source'], setup['source'] + setup['target']
    assert batch[:split] + batch[split + 3 :] == [i[:2] for i in make(**setup).batch(step)]
    assert sorted(index for index, _ in batch[split : split + 3]) == [first, first + 1, first + 2]


def test_without_a_source_an_epoch_is_a_pass_over_the_target():
    sampler = make(source=None, target=6, num_source=0, num_target=2)
    assert sorted(index.sample for index in sampler) == list(range(6))


def test_equal_domains_are_not_paired_index_by_index():
    batches = map(make(source=200, target=200).batch, range(200))
    assert sum(source.sample == target.sample - 200 for source, target in batches) < 8


def test_seeds_and_laps_shuffle_differently():
    orders = {
        tuple(index.sample for index in stream(make(20, num_target=0, seed=seed), steps))
        for seed in (0, 1)
        for steps in (range(20), range(20, 40))
    }
    assert len(orders) == 4


@pytest.mark.parametrize(
    'options, message',
    [
        (dict(source=0), 'source dataset is empty'),
        (dict(target=0), 'no target images'),
        (dict(num_source=0), 'at least 1'),
        (dict(source=None), 'no source images'),
        (dict(labelled=2), 'num_labelled=1'),
        (dict(num_labelled=1), 'no labelled images'),
        (dict(num_target=-1), 'at least 0'),
    ],
)
def test_impossible_counts_stop_at_the_start(options, message):
    with pytest.raises(UserError, match=message):
        make(**options)


def test_other_datasets_are_refused():
    with pytest.raises(UserError, match='needs a DualDomainDataset'):
        DualDomainSampler([1, 2])
