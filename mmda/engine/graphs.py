"""Replays a step's forward and backward pass as a CUDA graph: one launch for a thousand kernels."""

import copy
import gc
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from mmdet.models import DetDataPreprocessor
from mmengine.runner import Runner
from torch import Tensor

from mmda.engine.optimizer import PrecisionOptimWrapper
from mmda.errors import UserError
from mmda.models import DomainAdaptiveDetector
from mmda.models.batch import StepInputs
from mmda.models.fast.kernels import kernels_for
from mmda.models.fast.replay import why_not_replayable

# Steps of further shapes run eagerly.
MAX_GRAPHS = 16
# Graphs keep their memory while eager steps and validation take theirs. Nor does a step that fills
# the card wait for its launches.
MAX_MEMORY_SHARE = 1 / 3
# With these, MMEngine replaces methods of the model.
_REWRITING_SETTINGS = ('activation_checkpointing', 'compile', 'efficient_conv_bn_eval')


def train_step_of(runner: Runner) -> Callable[[dict], dict]:
    """What trains the runner's model on one batch, and gives the values to log."""
    if torch.cuda.is_available():
        obstacle = _obstacle(runner)
        runner.logger.info(f'No CUDA graphs: {obstacle}' if obstacle else 'Using CUDA graphs')
        if not obstacle:
            return GraphedStep(runner.model, runner.optim_wrapper)
    return partial(runner.model.train_step, optim_wrapper=runner.optim_wrapper)


def _obstacle(runner: Runner) -> str | None:
    if runner.distributed:
        return 'the run is distributed'
    if torch.are_deterministic_algorithms_enabled():
        return 'the run is deterministic'
    if not isinstance(runner.optim_wrapper, PrecisionOptimWrapper):
        return f'the optimizer is wrapped in {type(runner.optim_wrapper).__name__}'
    if setting := next(filter(runner.cfg.get, _REWRITING_SETTINGS), None):
        return f'the config sets {setting}'
    for hook in map(type, runner.hooks):
        if hook.__module__.partition('.')[0] not in ('mmda', 'mmdet', 'mmengine'):
            return f'{hook.__name__} might change the model between steps'
    if not kernels_for(next(runner.model.parameters())):
        return 'the GPU kernels, which MMDA_KERNELS=1 asks for, are off'
    return why_not_replayable(runner.model)


def _preprocess(preprocessor: Any, data: dict) -> dict:
    """The stock swap of channels waits for the last step to end, so it is done here instead."""
    if type(preprocessor) is DetDataPreprocessor and preprocessor._channel_conversion:
        images = [image.flip(0) for image in preprocessor.cast_data(data['inputs'])]
        data, preprocessor = {**data, 'inputs': images}, copy.copy(preprocessor)
        preprocessor._channel_conversion = False
    return preprocessor(data, True)


@dataclass
class _Graph:
    """A captured step, the tensors that it reads, and those that it writes."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    gradients: dict[Tensor, Tensor]
    names: list[str]
    values: Tensor


class GraphedStep:
    """``model.train_step``. The first step of each shape runs eagerly, and is then captured.

    Random draws follow the generator's seed as in an eager step. The optimizer stays outside the
    graphs: it is a few fused kernels, which the host launches while the device is busy.
    """

    def __init__(self, model: DomainAdaptiveDetector, optim_wrapper: PrecisionOptimWrapper) -> None:
        self.model, self.optim_wrapper = model, optim_wrapper
        self.graphs: dict[tuple, _Graph] = {}
        self._phase: tuple | None = None

    def __call__(self, data: dict) -> dict[str, Tensor]:
        data = _preprocess(self.model.data_preprocessor, data)
        inputs = self.model.step_inputs(data['inputs'], data['data_samples'])
        if inputs.phase != self._phase:
            self._phase, self.graphs, self._pool = inputs.phase, {}, torch.cuda.graph_pool_handle()
        if graph := self.graphs.get(inputs.signature):
            return self._replay(graph, inputs)
        logged = self._run_eagerly(inputs)
        memory = torch.cuda.get_device_properties(inputs.batch.images.device).total_memory
        has_room = torch.cuda.max_memory_allocated() < MAX_MEMORY_SHARE * memory
        if has_room and len(self.graphs) < MAX_GRAPHS:
            try:
                self.graphs[inputs.signature] = self._capture(inputs)
            except RuntimeError as error:
                raise UserError(
                    f'Cannot capture a step as a CUDA graph ({str(error).splitlines()[0]}). '
                    'Train without MMDA_KERNELS=1.'
                ) from error
        return logged

    def _forward(self, inputs: StepInputs) -> tuple[Tensor, dict[str, Tensor]]:
        with self.optim_wrapper.optim_context(self.model):
            losses = self.model.losses_of(inputs)
        loss, logged = self.model.parse_losses(losses)
        return loss, {name: value.detach() for name, value in logged.items()}

    def _run_eagerly(self, inputs: StepInputs) -> dict[str, Tensor]:
        """This also compiles the kernels and fills the caches, which a capture may not do."""
        loss, logged = self._forward(inputs)
        self.optim_wrapper.update_params(loss)
        return logged

    def _capture(self, inputs: StepInputs) -> _Graph:
        """Record a step on ``inputs``. Nothing runs, so no weight or buffer changes."""
        accumulated: dict[Any, Any] = {p: p.grad for p in self.model.parameters()}
        self.model.zero_grad(set_to_none=True)
        gc.collect()  # Remains of the eager step's autograd graph would tie this to its stream.
        graph = torch.cuda.CUDAGraph()
        # The loader's thread goes on pinning memory.
        with torch.cuda.graph(graph, self._pool, capture_error_mode='thread_local'):
            loss, logged = self._forward(inputs)
            self.optim_wrapper.against_underflow(loss).backward()
            values = torch.stack([value.float() for value in logged.values()])
            gradients = self._shared({p: p.grad for p in accumulated if p.grad is not None})
        for parameter, gradient in accumulated.items():
            parameter.grad = gradient
        return _Graph(graph, inputs.tensors(), gradients, list(logged), values)

    def _shared(self, gradients: dict[Tensor, Tensor]) -> dict[Tensor, Tensor]:
        """``gradients`` in the first graph's tensors, so that the others cost no memory."""
        first = next(iter(self.graphs.values())).gradients if self.graphs else {}
        if shared := {parameter: first[parameter] for parameter in gradients if parameter in first}:
            torch._foreach_copy_(list(shared.values()), [gradients[key] for key in shared])
        return gradients | shared

    def _replay(self, graph: _Graph, inputs: StepInputs) -> dict[str, Tensor]:
        for captured, tensor in zip(graph.inputs, inputs.tensors(), strict=True):
            captured.copy_(tensor)
        graph.graph.replay()
        self.optim_wrapper.update_with(graph.gradients)
        return dict(zip(graph.names, graph.values.clone(), strict=True))
