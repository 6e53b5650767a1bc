"""Reading and rewriting the configs of datasets and their pipelines."""

import copy
import inspect
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from mmdet.datasets.transforms import PackDetInputs

from mmda.datasets.paths import data_path
from mmda.datasets.readers.official import OFFICIAL
from mmda.errors import UserError
from mmda.nesting import nested_dicts

_NEED_LABELS = ('FilterAnnotations', 'InstaBoost', 'LoadPanopticAnnotations', 'LoadProposals')
# After any of these, a `Pad`'s border may no longer be at the right and the bottom.
_MOVE_PIXELS = re.compile('Flip|Resize|Crop|Affine|Mosaic|MixUp|Rotate|Shear|Translate|Shift|Tile')
_META_KEYS = inspect.signature(PackDetInputs).parameters['meta_keys'].default


def type_name(config: Mapping[str, Any]) -> str:
    """A config's type without its scope, whether given as a string or as a class."""
    kind = config.get('type', '')
    return kind.split('.')[-1] if isinstance(kind, str) else kind.__name__


def get_input_size(pipeline: Sequence[Mapping[str, Any]]) -> tuple[int, int] | None:
    """Return the longer and the shorter side that a pipeline resizes images to, if it has any."""
    for step in pipeline:
        if scale := step.get('scale'):
            sides = np.broadcast_to(scale, 2).tolist()
            return max(sides), min(sides)
    return None


def needs_masks(config: Any) -> bool:
    return any(step.get('with_mask') for step in nested_dicts(config))


def check_val_pipeline(dataset: Mapping[str, Any]) -> None:
    """Predictions come back at the original size, so the true boxes must not be resized."""
    names = [type_name(step) for step in nested_dicts(_innermost(dataset).get('pipeline'))]
    if 'LoadAnnotations' in names:
        later = names[names.index('LoadAnnotations') :]
        if resize := next((name for name in later if 'Resize' in name), None):
            raise UserError(
                f'The val pipeline resizes the true boxes, which would spoil the score. '
                f'Move LoadAnnotations after {resize}.'
            )


def training_parts(
    source: Mapping[str, Any] | None = None,
    target: Mapping[str, Any] | None = None,
    labelled: Mapping[str, Any] | None = None,
    metainfo: Mapping[str, Any] | None = None,
) -> dict[str, Mapping[str, Any]]:
    """The complete config of each part that a `DualDomainDataset` has."""
    parts = {'source': source} if source else {}
    if labelled:
        parts['labelled'] = labelled = copy.deepcopy(labelled)
        lender = {'metainfo': metainfo, **_innermost(source or target or {})}
        for own in list(nested_dicts(labelled)):
            if 'type' in own and ('path' in own or 'ann_file' in own):
                own.update({k: own.get(k) or lender.get(k) for k in ('pipeline', 'metainfo')})
        if not any(type_name(step) == 'LoadAnnotations' for step in nested_dicts(labelled)):
            raise UserError('`labelled` needs a pipeline of its own, with LoadAnnotations.')
    if target:
        parts['target'] = pixels_only(target, source or labelled or {})
    return parts


def recording_padding(dataset: Mapping[str, Any]) -> Mapping[str, Any]:
    """A copy whose pipelines hand on the size of the image before their last `Pad`."""
    dataset = copy.deepcopy(dataset)
    for part in list(nested_dicts(dataset)):
        steps = list(part.get('pipeline') or ())
        names = [type_name(step) if isinstance(step, Mapping) else '' for step in steps]
        if 'Pad' in names and names[-1] == 'PackDetInputs':
            pad = len(names) - 1 - names[::-1].index('Pad')
            if not _MOVE_PIXELS.search(' '.join(map(type_name, nested_dicts(steps[pad:])))):
                steps[-1]['meta_keys'] = (*steps[-1].get('meta_keys', _META_KEYS), 'unpadded_shape')
                steps.insert(pad, dict(type='mmdet.RecordUnpaddedShape'))
                part['pipeline'] = steps
    return dataset


def pixels_only(target: Mapping[str, Any], source: Mapping[str, Any]) -> dict[str, Any]:
    """The `ImageFolderDataset` config for the images of any dataset config."""
    if any('datasets' in part for part in nested_dicts(target)):
        raise UserError(
            "Give several target folders as dict(type='ImageFolderDataset', path=[...])."
        )
    pipeline_owner = target if _innermost(target).get('pipeline') else source
    target = _innermost(target)
    config = target if type_name(target) in ('ImageFolderDataset', '') else _image_location(target)
    pipeline = _without_labels(_innermost(pipeline_owner).get('pipeline', ()))
    config = {**config, 'type': 'mmdet.ImageFolderDataset', 'pipeline': pipeline}
    for wrapper in nested_dicts(pipeline_owner):
        if wrapper.get('type') and type_name(wrapper) == 'MultiImageMixDataset':
            pipeline = _without_labels(wrapper['pipeline'])
            config = {**wrapper, 'dataset': config, 'pipeline': pipeline}
            break
    if not any('Pack' in type_name(step) for step in nested_dicts(pipeline)):
        raise UserError('The target needs a pipeline of its own that ends in PackDetInputs.')
    return config


def load_pseudo_labels_in(target: Mapping[str, Any], path: str, classes: Sequence[str]) -> None:
    """Make a config from `pixels_only` load the COCO file at `path`, in place.

    The boxes are loaded before any other step, so that every geometric transform moves them.
    """
    config: Any = _innermost(target)
    steps = [step for step in config['pipeline'] if not _is_step(step, ('LoadAnnotations',))]
    config.update(
        pseudo_labels=path,
        metainfo=dict(classes=tuple(classes)),
        pipeline=[dict(type='mmdet.LoadAnnotations'), *steps],
    )


def _is_step(step: Any, names: Sequence[str]) -> bool:
    return isinstance(step, Mapping) and type_name(step) in names


def _image_location(labelled: Mapping[str, Any]) -> dict[str, Any]:
    if type_name(labelled) != 'LabelledDataset':
        if prefix := labelled.get('data_prefix', {}).get('img'):
            return dict(path=os.path.abspath(os.path.join(labelled.get('data_root') or '', prefix)))
    elif isinstance(parts := labelled['path'], list | tuple):
        if all(
            isinstance(part, Mapping) and part['format'] not in ('coco', *OFFICIAL)
            for part in parts
        ):
            return dict(path=[part.get('only') or part['images'] for part in parts])
    elif labelled.get('images'):
        return dict(path=labelled['images'])
    elif labelled.get('format') in OFFICIAL or data_path(labelled['path']).suffix != '.json':
        return dict(
            path=labelled['path'],
            format=labelled.get('format') if labelled.get('format') in OFFICIAL else None,
            split=labelled.get('split') or 'train',
            fog_level=labelled.get('fog_level'),
        )
    raise UserError(
        f"The target's annotations are never opened, and its {type_name(labelled)} config does not "
        "say where the images are. Use target=dict(type='ImageFolderDataset', path=FOLDER)."
    )


def _without_labels(pipeline: Sequence[Any]) -> list[Any]:
    """`LoadAnnotations` stays: it finds no instances, and later steps expect its empty arrays."""
    steps = [step for step in copy.deepcopy(list(pipeline)) if not _is_step(step, _NEED_LABELS)]
    for step in nested_dicts(steps):
        if type_name(step) == 'RandomCrop':
            step['allow_negative_crop'] = True  # or it rejects every image without boxes
        elif type_name(step) == 'LoadImageFromFile':
            step['type'] = 'mmdet.LoadImage'  # whose errors let a damaged file be skipped
    return steps


def _innermost(dataset: Mapping[str, Any]) -> Mapping[str, Any]:
    """Look through wrappers such as `RepeatDataset`; of a `ConcatDataset`, its first part."""
    while 'dataset' in dataset:
        dataset = dataset['dataset']
    return _innermost(dataset['datasets'][0]) if dataset.get('datasets') else dataset
