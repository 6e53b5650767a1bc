"""``adapt_detector``."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmda.apis.arguments import (
    Data,
    PathLike,
    enter_workflow,
    resolve_vit,
    to_class_names,
    to_data_argument,
)
from mmda.config import find_config
from mmda.datasets.paths import absolute_path
from mmda.deploy.export import find_model_files
from mmda.errors import UserError
from mmda.workflows.adapt.method import method_names
from mmda.workflows.adapt.run import STAGE_NAMES, AdaptationResult, run_adaptation


def adapt_detector(
    source: Data | None = None,
    target: Data | None = None,
    work_dir: PathLike = 'work_dirs/adapt',
    *,
    config: PathLike | None = None,
    checkpoint: PathLike | None = None,
    val: Data | None = None,
    labelled: Data | None = None,
    source_val: Data | None = None,
    classes: Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    method: PathLike | None = None,
    vit: PathLike | None = None,
    iters: int | None = None,
    size: int | None = None,
    tile_size: int | None = None,
    seed: int | None = None,
    amp: bool | None = None,
    gpus: int | None = None,
    resume: bool = False,
    stop_after: str | None = None,
    verbose: bool = False,
) -> AdaptationResult:
    """Adapt a detector to unlabelled images, export it, and measure whether that helped.

    The arguments are those of ``mmda adapt``. With ``resume``, any that is None keeps the value
    that the run in ``work_dir`` has.

    Args:
        source: Labelled images. Optional with ``checkpoint``.
        target: The images or videos to adapt to.
        work_dir: The directory for all outputs.
        config: The detector's config; by default the one inside ``checkpoint``.
        checkpoint: Its weights: a checkpoint, an export or a work dir. Without it, a new detector
            is trained.
        val: Labelled target images, for the verdict and the export's thresholds.
        labelled: Other labelled target images, to train on.
        source_val: Source images to score on; by default a tenth of ``source`` is held out.
        classes: The classes to keep, after renaming.
        rename: Maps class names of the data to new ones. Several may map to one.
        method: A shipped method's name, ``'best'`` by default, or a ``.py`` file.
        vit: The labeller's ViT: a name of timm's, a directory, or ``'none'``.
        iters: The number of training steps; by default it follows the machine and the data.
        size: The longer side of the detector's input, in pixels.
        tile_size: The longer side of a tile, in the image's pixels, or 0 for no tiles. By default
            images are tiled if resizing would make the labelled objects too small.
        seed: The random seed, 0 by default.
        amp: Force mixed precision.
        gpus: The number of training processes, 1 by default.
        resume: Continue the run in ``work_dir``, or start one if it has none.
        stop_after: The last stage to run, such as ``'pseudo-labels'``; ``'data'`` is a dry run.
        verbose: Print the stages and their progress.

    Raises:
        UserError: If an argument, the data or the model cannot be used.
    """
    if stop_after not in (None, *STAGE_NAMES):
        raise UserError(f'stop_after={stop_after!r}: use one of {", ".join(STAGE_NAMES)}.')
    if gpus is not None and gpus < 1:
        raise UserError(f'--gpus {gpus}: use 1 or more. CUDA_VISIBLE_DEVICES= hides all GPUs.')
    data = dict(source=source, target=target, labelled=labelled, source_val=source_val)
    arguments: dict[str, Any] = {k: to_data_argument(v) for k, v in data.items() if v is not None}
    options = dict(iters=iters, size=size, tile_size=tile_size, seed=seed, amp=amp)
    arguments |= {name: value for name, value in options.items() if value is not None}
    if checkpoint is not None and os.fspath(checkpoint).startswith(('http://', 'https://')):
        arguments['checkpoint'] = checkpoint
    elif checkpoint is not None:
        arguments['checkpoint'], export_config = find_model_files(absolute_path(checkpoint))
        config = config or export_config
    if config is not None:
        arguments['config'] = os.path.abspath(find_config(os.fspath(config)))
    if classes:
        arguments['classes'] = to_class_names(classes)
    if rename:
        arguments['rename'] = tuple(dict(rename).items())
    if method is not None:
        arguments['method'] = _resolve_method(os.fspath(method))
    if vit is not None:
        arguments['vit'] = resolve_vit(vit)
    with enter_workflow(verbose, config or checkpoint or work_dir):
        return run_adaptation(
            arguments,
            Path(absolute_path(work_dir)),
            None if val is None else to_data_argument(val),
            gpus,
            resume,
            stop_after or STAGE_NAMES[-1],
        )


def _resolve_method(method: str) -> str:
    if method in method_names():
        return method
    if not method.endswith('.py'):
        raise UserError(f'--method {method}: use {", ".join(method_names())}, or a .py file.')
    return absolute_path(method)
