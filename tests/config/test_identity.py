import pytest

from mmda.config import load_config
from mmda.config.identity import RunIdentity
from mmda.errors import UserError
from tests.tiny import CONFIGS

LABELS = 'train_dataloader.dataset.labelled.path'


def identity(method, options=None):
    return RunIdentity.of(load_config(CONFIGS / method / 'streets_night.py', options))


def test_labelled_target_is_an_oracle_only_with_the_role():
    baseline, oracle = identity('source_only'), identity('oracle')
    few = identity('oracle', {LABELS: 'streets/annotations/night_train_50.json', 'role': None})
    assert (oracle.is_oracle, oracle.adapts, few.is_oracle, few.adapts) == (
        True,
        False,
        False,
        True,
    )
    assert baseline.is_burn_in_of(oracle) and baseline.is_burn_in_of(few)
    assert oracle.is_reference_for(few) and not oracle.is_burn_in_of(identity('gpa'))


def test_role_does_not_depend_on_file_names_or_change_the_identity():
    assert identity('oracle', {LABELS: 'streets/annotations/all.json'}).is_oracle
    undeclared = identity('oracle', {'role': None})
    assert not undeclared.is_oracle
    assert undeclared == identity('oracle') and not undeclared.differences(identity('oracle'))


def test_unknown_role_raises_an_error():
    with pytest.raises(UserError, match="role='orcale' is not supported"):
        identity('oracle', {'role': 'orcale'})


@pytest.mark.parametrize(
    ('options', 'expected'),
    [
        ({'train_cfg.max_iters': 30, 'train_dataloader.num_workers': 0}, []),
        ({'labeller': dict(vit='another')}, ['model']),
        (
            {'train_dataloader.sampler.num_target': 2, 'randomness.seed': 1},
            ['training data', 'seed'],
        ),
    ],
)
def test_what_may_change_within_a_work_dir(options, expected):
    assert identity('gpa').differences(identity('gpa', options)) == expected


def test_stating_a_default_makes_no_other_run():
    stated = {'adaptation.image.pooled': False, 'adaptation.category.memory.num_items': 20}
    assert identity('mega_cda', stated) == identity('mega_cda')
    assert identity('mega_cda', {'adaptation.image.pooled': True}) != identity('mega_cda')
