"""Steps replayed from CUDA graphs against eager ones. These need a GPU."""

import copy

import pytest
import torch

from mmda.engine import graphs
from mmda.engine.graphs import GraphedStep
from mmda.engine.loop import seed_step
from mmda.engine.optimizer import PrecisionOptimWrapper
from mmda.engine.precision import prepare_model
from tests.engine.detectors import every_part, train_method
from tests.models.common import (
    METHODS,
    NECKS,
    SIZE,
    add_pseudo_labels,
    at_iteration,
    batch,
    detector,
    ready,
    teacher,
)
from tests.models.stock import adaptive_config

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason='needs a GPU')

# Image sizes and box counts. The burn-in and the ramp take two each; the rest make three graphs.
STEPS = [((60, 90), 5), (SIZE, 1)] * 3 + [(SIZE, 70), ((96, 64), 3), ((50, 85), 0)] * 2
SCHEDULE = dict(burn_in=2, ramp=2)


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    monkeypatch.setenv('MMDA_KERNELS', '1')


def record(model, graphed, precision='fp32', accumulate=1):
    """Each step's log and gradients, and the buffers at the end."""
    model = copy.deepcopy(model).cuda()
    prepare_model(model)
    # With no learning, the rounding of atomic adds cannot grow into other proposals.
    optimizer, seen = torch.optim.SGD(model.parameters(), lr=0), []
    optimizer.register_step_pre_hook(
        lambda *_: seen.append(
            {n: p.grad.clone() for n, p in model.named_parameters() if p.grad is not None}
        )
    )
    wrapper = PrecisionOptimWrapper(optimizer, precision, accumulative_counts=accumulate)
    step = GraphedStep(model, wrapper) if graphed else lambda data: model.train_step(data, wrapper)
    for iteration, (size, boxes) in enumerate(STEPS):
        at_iteration(iteration)
        seed_step(0, iteration, 0)
        logged = step(add_pseudo_labels(model, batch([size, size], [size], boxes, seed=iteration)))
        seen.append({name: value.detach().float() for name, value in logged.items()})
        with torch.no_grad():
            torch._foreach_mul_(list(model.parameters()), 0.99)
    return [*seen, dict(model.named_buffers())], step


def assert_replays_match(model, tolerance=1e-3, num_graphs=3, **options):
    (ours, step), (theirs, _) = (record(model, graphed, **options) for graphed in (True, False))
    assert len(step.graphs) == num_graphs
    for index, (one, other) in enumerate(zip(ours, theirs, strict=True)):
        assert one.keys() == other.keys()
        for name, expected in other.items():
            error, size = (one[name] - expected).float().norm(), expected.float().norm()
            assert error <= tolerance * size + 1e-6, (index, name)


@pytest.mark.parametrize('method', METHODS)
def test_every_method_gets_an_eager_steps_log_and_gradients(method):
    assert_replays_match(detector(method, **SCHEDULE))


@pytest.mark.parametrize(
    ('precision', 'accumulate'), [('fp32', 3), ('bf16', 1), ('bf16', 2), ('fp16', 2)]
)
def test_so_does_a_pyramid_with_every_part(precision, accumulate):
    parts = dict(adaptation=NECKS, self_training=teacher('hard'), **SCHEDULE)
    model, tolerance = (
        ready(adaptive_config('faster', **parts)),
        1e-3 if precision == 'fp32' else 0.05,
    )
    assert_replays_match(model, tolerance, precision=precision, accumulate=accumulate)


def test_shapes_past_the_bound_run_eagerly(monkeypatch):
    monkeypatch.setattr(graphs, 'MAX_GRAPHS', 1)
    assert_replays_match(detector('mega_cda', **SCHEDULE), num_graphs=1, accumulate=2)


def test_a_run_with_validation_and_resuming_logs_the_same_losses(tmp_path, streets, monkeypatch):
    def losses(name, **options):
        settings = {'precision': 'fp32', 'train_cfg.val_interval': 1, **every_part(streets)}
        settings |= {'default_hooks.logger.interval': 1, 'optim_wrapper.optimizer.lr': 1e-6}
        runner = train_method('mega_cda', streets, tmp_path / name, settings | options)
        log = next((tmp_path / name).rglob('*.log')).read_text()
        assert ('Using CUDA graphs' in log) == (name != 'eager')
        return runner.message_hub.get_scalar('train/loss').current()

    with monkeypatch.context() as patch:
        patch.setattr(graphs, '_obstacle', lambda _: 'this run is the reference')
        eager = losses('eager')
    assert losses('graphs') == pytest.approx(eager, rel=1e-3)
    start = dict(resume=True, load_from=str(tmp_path / 'graphs/iter_4.pth'))
    assert losses('resumed', **start) == pytest.approx(eager, rel=1e-3)
