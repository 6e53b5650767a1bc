"""Goes on with a run from a checkpoint, if that gives the run which the config describes."""

from pathlib import Path

from mmengine import Config
from mmengine.runner import Runner
from torch import nn

from mmda.config.identity import RunIdentity
from mmda.config.schedule import keep_elapsed_schedule
from mmda.engine.checkpoint import Checkpoint
from mmda.engine.distributed import detector_of
from mmda.errors import UserError, first_few


def _is_in(checkpoint: Checkpoint, work_dir: str) -> bool:
    return Path(checkpoint.path).parent.resolve() == Path(work_dir).resolve()


def prepare_to_resume(
    checkpoint: Checkpoint, cfg: Config, model: nn.Module, ignore_paths: bool
) -> None:
    """Check that the run can resume; if its length has changed, keep its elapsed schedule."""
    saved = checkpoint.training_settings()
    if not RunIdentity.of(cfg).differences(RunIdentity.of(saved), ignore_paths):
        keep_elapsed_schedule(cfg, saved, checkpoint.meta['iter'])
        for name in cfg.model.keys() & {'burn_in', 'ramp'}:
            setattr(model, name, cfg.model[name])
    _check_resumable(checkpoint, saved, cfg, ignore_paths)


def _check_resumable(
    checkpoint: Checkpoint, saved: Config, cfg: Config, ignore_paths: bool
) -> None:
    """Refuse a checkpoint from which this run would not be what its config says."""
    path, step = checkpoint.path, checkpoint.meta['iter']
    ours, theirs = RunIdentity.of(cfg), RunIdentity.of(saved)
    changed, burn_in = ours.differences(theirs, ignore_paths), cfg.model.get('burn_in', 0)
    if theirs.uses_target and step > min(burn_in, saved.model.get('burn_in', 0)):
        changed += [k for k in ('burn_in', 'ramp') if cfg.model.get(k, 0) != saved.model.get(k, 0)]
    if changed and _is_in(checkpoint, cfg.work_dir):
        raise UserError(
            f'{path} belongs to another run: this config differs in its {" and ".join(changed)}.\n'
            'Use the config saved beside it, or branch off with --resume PATH --work-dir NEW.'
        )
    if dropped := sorted(theirs.parts - ours.parts):
        raise UserError(
            f'{path} is of another method: it trained {first_few(dropped)}, which this config '
            "lacks.\nResume a baseline's checkpoint, or set load_from to start from these weights."
        )
    if ours.parts != theirs.parts and step > burn_in:
        raise UserError(
            f"{path} is a baseline at iteration {step}, past this method's burn-in "
            f'(model.burn_in = {burn_in}).\nResume an earlier checkpoint, raise model.burn_in, or '
            'set load_from to start a new run from these weights.'
        )


def restore_training(checkpoint: Checkpoint, runner: Runner) -> None:
    """Take the runner's optimizer, schedules and loop to the checkpoint's step."""
    step, optimizer = checkpoint.meta['iter'], checkpoint.contents['optimizer']
    if step > runner.max_iters:
        raise UserError(
            f'{checkpoint.path} is at iteration {step}, past the {runner.max_iters} of this config.'
            '\nRaise train_cfg.max_iters, or resume an earlier checkpoint.'
        )
    if optimizer['type'] != type(runner.optim_wrapper.optimizer).__name__:
        raise UserError(
            f'{checkpoint.path} was trained with {optimizer["type"]}. Keep that optimizer, or set '
            'load_from to start a new run from these weights.'
        )
    runner.optim_wrapper.load_named_state(detector_of(runner), optimizer)
    if _is_in(checkpoint, runner.work_dir):
        runner.message_hub.update_info_dict(checkpoint.meta['best'])
    runner.train_loop.jump_to(step)
    runner.logger.info(f'Resumed at iteration {step}')
