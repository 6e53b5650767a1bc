import pytest

from mmda.engine import DivergenceError
from tests.engine.toy import ToyModel, saved_names, train

SELDOM_LOGGED = {'default_hooks.logger.interval': 12}
SELDOM_SAVED = {'default_hooks.checkpoint.interval': 12}


def test_run_stops_at_the_next_logged_step_and_names_term_and_iteration(tmp_path, monkeypatch):
    steps = []
    forward = ToyModel.forward
    monkeypatch.setattr(ToyModel, 'forward', lambda *a, **k: steps.append(1) or forward(*a, **k))
    with pytest.raises(DivergenceError, match='loss_cls is not finite at iteration 4. Nothing was'):
        train(tmp_path, {**SELDOM_SAVED, 'model.events': {'4': 'nan_loss'}})
    assert len(steps) == 6


@pytest.mark.parametrize(
    ('options', 'term'),
    [
        ({'model.events': {'7': 'nan_loss'}}, 'loss_cls is not finite at iteration 7'),
        ({'model.events': {'8': 'nan_gradient'}}, 'grad_norm is not finite at iteration 8'),
        (
            {'model.events': {'8': 'nan_gradient'}, 'optim_wrapper.clip_grad': None},
            'backbone.0.weight is not finite at iteration 8',
        ),
    ],
)
def test_divergence_never_reaches_a_checkpoint(tmp_path, options, term):
    with pytest.raises(DivergenceError, match=f'{term}. The last good checkpoint is .*iter_4.pth'):
        train(tmp_path, {**SELDOM_LOGGED, **options})
    assert saved_names(tmp_path) == ['iter_4']


def test_failure_that_follows_divergence_is_reported_as_divergence(tmp_path, monkeypatch):
    forward = ToyModel.forward

    def asserting(model, *args, **kwargs):
        assert model.bbox_head.weight.isfinite().all()
        return forward(model, *args, **kwargs)

    monkeypatch.setattr(ToyModel, 'forward', asserting)
    with pytest.raises(DivergenceError, match='loss_cls is not finite at iteration 2'):
        train(tmp_path, {**SELDOM_LOGGED, 'model.events': {'2': 'nan_loss'}})
