"""The plain MMDetection view of any config: its detector, test pipeline and classes."""

import copy
import inspect

from mmdet.models.detectors import BaseDetector
from mmdet.registry import MODELS
from mmengine import Config, ConfigDict
from mmengine.registry import DefaultScope

from mmda.datasets.pipelines import type_name
from mmda.engine.checkpoint import Checkpoint, load_weights
from mmda.engine.output_classes import output_classes
from mmda.errors import UserError
from mmda.models import DomainAdaptiveDetector
from mmda.models.fast import FAST_TYPES, swap_types
from mmda.nesting import nested_dicts


def mmda_types(model: dict) -> list[str]:
    """The parts of a model's config that MMDetection lacks."""
    names = {type_name(part) for part in nested_dicts(model) if part.get('type')}
    known = {name: MODELS.module_dict[name] for name in names & MODELS.module_dict.keys()}
    return sorted(name for name, kind in known.items() if kind.__module__.startswith('mmda.'))


def _own_arguments(adaptive: type) -> set[str]:
    """Those that an adaptive detector does not hand to its stock one."""
    ours = (kind for kind in adaptive.__mro__ if issubclass(kind, DomainAdaptiveDetector))
    names = {name for kind in ours for name in inspect.signature(kind).parameters}
    return names - {'data_preprocessor'}


def _stock_type(model: dict) -> str:
    if 'roi_head' not in model:
        return 'SingleStageDetector'
    if 'num_stages' in model['roi_head']:
        return 'CascadeRCNN'
    return 'MaskRCNN' if model['roi_head'].get('mask_head') else 'FasterRCNN'


def stock_model(cfg: Config, keep_pretrained: bool = False) -> ConfigDict:
    """``cfg.model`` without its training-only parts, fast parts and weights to download."""
    if 'type' not in (model := cfg.to_dict().get('model') or {}):
        raise UserError(f'{cfg.filename}: sets no model. Give a whole config.')
    if 'backbone' in model and not model.get('data_preprocessor'):
        raise UserError(
            f'{cfg.filename or "The config inside the checkpoint"}: the model has no '
            'data_preprocessor, as in a config of MMDetection 2.\n'
            'Give the MMDetection 3.x config of the same model; the checkpoint can stay.'
        )
    kind = MODELS.module_dict.get(type_name(model), object)
    if issubclass(kind, DomainAdaptiveDetector):
        name = model.get('stock_type') or cfg.get('stock_type') or _stock_type(model)
        model = {k: v for k, v in model.items() if k not in _own_arguments(kind)} | {'type': name}
    model = swap_types(model, {fast: stock for stock, fast in FAST_TYPES.items()})
    for part in () if keep_pretrained else list(nested_dicts(model)):
        if any(step.get('type') == 'Pretrained' for step in nested_dicts(part.get('init_cfg'))):
            del part['init_cfg']
    return ConfigDict(model)


def _test_dataset(cfg: Config) -> dict:
    settings = cfg.to_dict()
    loaders = [settings.get('test_dataloader'), settings.get('val_dataloader')]
    return next((part for part in nested_dicts(loaders) if part.get('pipeline')), {})


def stock_pipeline(cfg: Config) -> list[dict]:
    """The test pipeline, in MMDetection's own transforms."""
    pipeline = _test_dataset(cfg).get('pipeline') or cfg.to_dict().get('test_pipeline')
    if not pipeline:
        raise UserError(
            f'{cfg.filename}: has neither test_dataloader nor test_pipeline, so the input size is '
            'unknown. Add one of them.'
        )
    steps = []
    for step in pipeline:
        if type_name(step) == 'LoadResizedImage':
            step.pop('cache_gb', None)
            steps += [{'type': 'LoadImageFromFile'}, {'keep_ratio': True, **step, 'type': 'Resize'}]
        elif type_name(step) in ('LoadImage', 'LoadImageFromFile'):
            steps.append({**step, 'type': 'LoadImageFromFile'})
        else:
            steps.append(step)
    return steps


def custom_imports(cfg: Config, with_mmda: bool) -> dict:
    """The config's ``custom_imports`` without mmda's own modules, but for mmda if asked for."""
    given = cfg.to_dict().get('custom_imports') or {}
    imports = given.get('imports') or []
    imports = [imports] if isinstance(imports, str) else imports
    imports = ['mmda'] * with_mmda + [name for name in imports if name.partition('.')[0] != 'mmda']
    return {**given, 'imports': imports} if imports else {}


def has_unused_parameters(cfg: Config) -> bool:
    """Return whether ``cfg`` tells DDP to search for parameters that get no gradient."""
    key = 'find_unused_parameters'
    return bool(cfg.get(key) or (cfg.get('model_wrapper_cfg') or {}).get(key))


def class_names(cfg: Config, checkpoint: Checkpoint) -> tuple[str, ...]:
    """The name that each of the detector's outputs was trained with."""
    return output_classes(cfg, checkpoint, stock_model(cfg))


def build_detector(model: dict, checkpoint: Checkpoint | None = None) -> BaseDetector:
    """The detector in evaluation mode, with all its weights from ``checkpoint``, if given."""
    with DefaultScope.overwrite_default_scope('mmdet'):
        detector = MODELS.build(ConfigDict(copy.deepcopy(model)))
    if checkpoint:
        load_weights(detector, checkpoint.detector_weights, checkpoint.path)
    detector.eval()
    return detector
