"""Turns a request into an ordinary training config, after every check that needs no training."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from mmengine import Config
from mmengine.device import get_device

from mmda.config import load_config, shipped_root
from mmda.config.plain import plain_values
from mmda.datasets import DataArgument, ImageRecord
from mmda.datasets.pipelines import get_input_size
from mmda.datasets.pseudo_labels import hash_images
from mmda.datasets.tiling import Tiling
from mmda.deploy import stock
from mmda.deploy.predictor import Predictor
from mmda.engine import Checkpoint, load_checkpoint
from mmda.errors import UserError, first_few
from mmda.models.detection_limits import (
    MAX_UNCROWDED_OBJECTS,
    get_detection_limit,
    raise_detection_limits,
)
from mmda.models.self_training import DEFAULT_TEACHER_THRESHOLD
from mmda.pseudo_labeling.crowding import count_max_objects, estimate_max_objects
from mmda.pseudo_labeling.holdout import sample_uniformly, split_holdout
from mmda.pseudo_labeling.labeller import STEPS_PER_ADAPTATION_STEP
from mmda.pseudo_labeling.vit import hash_vit
from mmda.utils.hashing import hash_value, hash_weights
from mmda.workflows.adapt import initial_checkpoint, work_dir
from mmda.workflows.adapt.added_classes import validate_added_classes
from mmda.workflows.adapt.data import Data, read_data
from mmda.workflows.adapt.detector import (
    DETR,
    Detector,
    adaptive_type,
    get_distributed_settings,
    new_detector,
    users_detector,
)
from mmda.workflows.adapt.input_size import choose_tiling, resize_input
from mmda.workflows.adapt.kept_classes import unlabelled_classes
from mmda.workflows.adapt.method import fit_method, method_names, read_method
from mmda.workflows.adapt.request import Request
from mmda.workflows.adapt.schedule import images_a_step, num_steps, schedule
from mmda.workflows.tiling import describe_scale
from mmda.workflows.video import extract_frames

# Detections for each true box: what the light R-CNN gives on the streets source, at a score of 0.6.
TEACHER_SHARE = 0.7
NEW_DENSE_THRESHOLD = 0.4  # for a one-stage detector that has no scores to go by yet
NUM_CROWDING_IMAGES = 20  # target images on which the starting model counts objects


@dataclass
class Plan:
    """What a run needs.

    Attributes:
        start: The user's weights with the run's classes; ``is_changed`` if they are not the file's.
        kept: The classes that the starting model labels.
        user_config: The config of the user's detector.
        settings: The config's.
        inputs: The content hash of each argument that cannot change, by flag.
        notes: What was chosen or changed for the user.
    """

    data: Data
    detector: Detector
    start: Checkpoint | None = None
    is_changed: bool = False
    kept: tuple[str, ...] = ()
    held_out: list[ImageRecord] = field(default_factory=list)
    settings: dict = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    user_config: Config | None = None


def _from_checkpoint(request: Request, val: DataArgument | None, checkpoint: Checkpoint) -> Plan:
    cfg = load_config(request.config) if request.config else checkpoint.config()
    adaptive_type(cfg)  # Refuses the detector before the data is read, which takes longer.
    known = stock.class_names(cfg, checkpoint)
    data = read_data(request, val, known)
    kept = {name: None for each in data.trained for name in unlabelled_classes(data, each)}
    detector = users_detector(cfg, data, is_trained=True, keeps_classes=bool(kept))
    with initial_checkpoint.refusing_failure(request.config or request.checkpoint):
        model = stock.build_detector(stock.stock_model(cfg), checkpoint)
        predictor = Predictor(model.to(get_device()), detector.test_pipeline, known)
        if data.source:
            initial_checkpoint.check_class_order(predictor, cfg, checkpoint, data.source)
        if len(data.classes) > len(known):
            validate_added_classes(
                predictor, checkpoint, detector.model, detector.test_pipeline, data.classes
            )
    grown = stock.build_detector(detector.model)
    weights = initial_checkpoint.starting_checkpoint(checkpoint, grown, len(known), data.classes)
    is_changed = 'output_classes' in cfg or checkpoint.classes not in (None, data.classes)
    plan = Plan(data, detector, weights, is_changed or bool(data.added), tuple(kept))
    plan.user_config = cfg
    if thresholds := cfg.get('score_thresholds'):  # They stay where there are too few boxes to fit.
        plan.settings['score_thresholds'] = {
            k: v for k, v in thresholds.items() if k in data.classes
        }
    if data.added:
        plan.notes.append(f'Added to the classes of the model: {", ".join(data.added)}.')
    if kept:
        plan.notes.append(
            f'No box of {first_few(kept)} is given, so the model labels those itself, to keep them.'
        )
    return plan


def _from_data(
    request: Request, val: DataArgument | None, gpus: int, stored_classes: tuple[str, ...]
) -> Plan:
    if cfg := request.config and load_config(request.config):
        adaptive_type(cfg)
    data = read_data(request, val, None, stored_classes)
    if not isinstance(cfg, Config):
        return Plan(data, new_detector(data, gpus > 0, request.size, request.tile_size))
    plan = Plan(data, users_detector(cfg, data, is_trained=False, keeps_classes=False))
    plan.user_config = cfg
    plan.settings['load_from'] = cfg.get('load_from')
    plan.notes.append(f"With no --checkpoint, the config's {plan.detector.stock_type} trains anew.")
    return plan


def _method(request: Request, plan: Plan, steps: int) -> dict:
    """The method's settings, once the detector has shown that it trains."""
    method, data, detector = read_method(request.method), plan.data, plan.detector
    if request.vit and 'labeller' not in method:
        raise UserError(f'--method {request.method} has no labeller. Leave out --vit.')
    if request.vit:
        method['labeller']['vit'] = None if request.vit == 'none' else request.vit
    if not data.source and (
        method.get('adaptation') or not (data.labelled or 'labeller' in method)
    ):
        raise UserError(f'--method {request.method} needs --source. Add it, or use --method best.')
    with initial_checkpoint.refusing_failure(
        request.config or request.checkpoint or 'The new detector'
    ):
        model = stock.build_detector(detector.model, plan.start)
        if request.config or request.checkpoint:
            initial_checkpoint.try_one_step(model, detector.train_pipeline, data.target.images)
    if 'labeller' in method:  # Pinned, so that extending the run does not train it again.
        method['labeller']['steps'] = (
            method['labeller'].get('steps') or STEPS_PER_ADAPTATION_STEP * steps
        )
    if request.method not in method_names():
        return method
    plan.notes += fit_method(request.method, method, model, steps)
    teacher = method.get('self_training', {})
    is_teacher = teacher.get('objective') and not teacher.get('offline')
    if is_teacher and 'bbox_head' in detector.model:
        # A teacher that gives no labels teaches that the target is empty.
        predictor = Predictor(
            model.to(get_device()), detector.test_pipeline, data.classes, tiling=detector.tiling
        )
        images = data.trained[0].images.images
        score: float | None = NEW_DENSE_THRESHOLD
        if plan.start:
            score = initial_checkpoint.compute_teacher_threshold(predictor, images, TEACHER_SHARE)
        if score and score < teacher.get('threshold', 1):
            teacher['threshold'] = round(score, 3)
            plan.notes.append(f"The teacher's threshold is {score:.2f}, to suit its scores.")
    return method


def _fit_detection_limits(plan: Plan, self_training: dict | None) -> None:
    """Raise the detector's limits for the labelled images, and for the target of a teacher."""
    model, tiling, data = plan.detector.model, plan.detector.tiling, plan.data
    count = count_max_objects(
        (image for split in data.trained for image in split.images.images), tiling
    )
    teacher = self_training or {}
    has_teacher_labels = self_training is not None and teacher.get('objective', 'soft')
    if plan.start and has_teacher_labels and not teacher.get('offline'):
        detector = stock.build_detector(model, plan.start).to(get_device())
        target_count = estimate_max_objects(
            Predictor(detector, plan.detector.test_pipeline, data.classes, tiling=tiling),
            sample_uniformly(data.target.images, NUM_CROWDING_IMAGES),
            teacher.get('threshold') or DEFAULT_TEACHER_THRESHOLD,
        )
        if target_count > MAX_UNCROWDED_OBJECTS:
            count = max(count, target_count)
    if raise_detection_limits(model, count):
        limit = get_detection_limit(model.get('test_cfg'))
        suffix = f', to {limit:,} detections per image' if limit else ''
        plan.notes.append(f'An image has {count:,} objects, so the limits are raised{suffix}.')
    if count > model.get('num_queries', count):
        plan.notes.append(
            f'An image has {count:,} objects, and this DETR finds at most num_queries='
            f'{model.num_queries}. Omit --config and --checkpoint for a detector that finds all.'
        )


def uses_target(model: dict) -> bool:
    teacher = model.get('self_training')
    teaches = teacher is not None and teacher.get('objective', 'soft')
    return bool(teaches or any((model.get('adaptation') or {}).values()))


def _dataloaders(plan: Plan, model: dict, directory: Path, gpus: int, processes: int) -> dict:
    data, batch, pipeline = plan.data, images_a_step(gpus), plan.detector.train_pipeline
    target = data.target.dataset_config()
    dataset: dict = dict(type='DualDomainDataset', source=None, target=target)
    sampler = dict(type='DualDomainSampler', num_source=0, num_target=batch * uses_target(model))
    for key, labelled in dict(source=data.source, labelled=data.labelled).items():
        if labelled:
            dataset[key], sampler[f'num_{key}'] = dict(labelled.dataset, pipeline=pipeline), batch
    if plan.held_out:
        dataset['source']['exclude'] = str(directory / work_dir.HELD_OUT)
    if plan.kept:
        dataset['extra_labels'] = str(directory / work_dir.KEPT_LABELS)
    if not data.source:
        dataset.update(target=dict(target, pipeline=pipeline), metainfo=dict(classes=data.classes))
    workers = min(4, (os.cpu_count() or 1) // (2 * processes))
    return dict(
        train_dataloader=dict(num_workers=workers, sampler=sampler, dataset=dataset),
        # MMDetection's inference reads the pipeline here.
        test_pipeline=plan.detector.test_pipeline,
        test_dataloader=dict(
            batch_size=1,
            sampler=dict(type='DefaultSampler', shuffle=False),
            dataset=dict(target, metainfo=dict(classes=data.classes), test_mode=True),
        ),
        test_evaluator=dict(type='AP50Metric'),
    )


def _hash_inputs(request: Request, data: Data, checkpoint: Checkpoint | None) -> dict[str, str]:
    splits = {'--source': data.source, '--labelled': data.labelled, '--source-val': data.source_val}
    inputs = {flag: hash_images(split.images.images) for flag, split in splits.items() if split}
    if request.config:
        cfg = load_config(request.config)
        inputs['--config'] = hash_value(plain_values([cfg.model, stock.stock_pipeline(cfg)]))
    if checkpoint:
        inputs['--checkpoint'] = hash_value(
            (hash_weights(checkpoint.detector_weights), data.classes)
        )
    if request.method not in method_names():
        inputs['--method'] = hash_value(read_method(request.method))
    if request.vit:
        inputs['--vit'] = hash_vit(request.vit)
    return inputs


def _get_classes(settings: dict) -> tuple[str, ...]:
    """Return the classes of a stored config. Format 1 has no ``output_classes``."""
    source = settings['train_dataloader']['dataset'].get('source') or {}
    return tuple(settings.get('output_classes') or source['metainfo']['classes'])


def _fit_input(request: Request, plan: Plan, stored: dict) -> None:
    """Settle the input size and the tiling of ``plan.detector``."""
    data, detector = plan.data, plan.detector
    if plan.user_config and request.size:
        resize_input(detector, request.size)
    if stored:
        detector.tiling = Tiling.from_settings(stored.get('tiling'))
    elif plan.user_config:
        detector.tiling = choose_tiling(detector, data, plan.start, request.tile_size)
    source = data.trained[0].images.images if data.trained else []
    input_size = get_input_size(detector.steps)
    detector.notes += describe_scale(source, data.target.images, input_size, detector.tiling)


def make_plan(
    request: Request,
    val: DataArgument | None,
    directory: Path,
    processes: int,
    stored: dict,
) -> Plan:
    """Read the data and build the settings. ``stored`` are those of a run to resume, or empty."""
    stored_classes = _get_classes(stored) if stored else ()
    arguments = request.as_settings()
    request = replace(request, target=extract_frames(request.target, directory))
    gpus = processes if torch.cuda.is_available() else 0
    checkpoint = load_checkpoint(request.checkpoint) if request.checkpoint else None
    if checkpoint:
        plan = _from_checkpoint(request, val, checkpoint)
    else:
        plan = _from_data(request, val, gpus, stored_classes)
    data, detector = plan.data, plan.detector
    if stored_classes not in ((), data.classes):
        raise UserError(
            f'The classes are now {data.classes}, but the run in {directory} has {stored_classes}. '
            'Restore the labels and the checkpoint, or choose another --work-dir.'
        )
    _fit_input(request, plan, stored)
    plan.notes, plan.inputs = detector.notes + plan.notes, _hash_inputs(request, data, checkpoint)
    if data.source and not data.source_val:
        plan.held_out = split_holdout(data.source.images.images)[1]

    steps = num_steps(request, len(data.target.images), gpus)
    recipe, burn_in = schedule(steps, not checkpoint, is_detr=detector.model.type == DETR)
    method = _method(request, plan, steps - burn_in)
    _fit_detection_limits(plan, method.get('self_training'))
    parts = dict(
        adaptation=method.pop('adaptation', {}), self_training=method.pop('self_training', None)
    )
    model = dict(detector.model, **parts, burn_in=burn_in, ramp=(steps - burn_in) // 10)
    if request.amp:
        recipe['optim_wrapper']['type'] = 'AmpOptimWrapper'
    recipe['default_hooks'] |= method.pop('default_hooks', {})
    imports = stock.custom_imports(Config(method), with_mmda=False).get('imports', [])
    method['custom_imports'] = dict(detector.imports, imports=detector.imports['imports'] + imports)

    settings = dict(
        adapt_arguments=arguments,
        load_from=str(directory / work_dir.START) if plan.is_changed else request.checkpoint,
        work_dir=str(directory),
        randomness=dict(seed=request.seed),
        **recipe,
        **_dataloaders(plan, model, directory, gpus, processes),
        **method,
        model=model,
        stock_type=detector.stock_type,
        output_classes=data.classes,
        tiling=detector.tiling and detector.tiling.as_settings(),
    )
    runtime = load_config(shipped_root() / 'configs' / '_base_' / 'default_runtime.py').to_dict()
    if plan.user_config:
        settings |= get_distributed_settings(plan.user_config, runtime['env_cfg'], gpus)
    plan.settings = (
        settings | plan.settings | {k: v for k, v in runtime.items() if k not in settings}
    )
    return plan
