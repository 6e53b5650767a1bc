"""Settings of data loaders that follow from other settings."""

from typing import Any

from mmda.errors import UserError
from mmda.nesting import nested_dicts


def batch_size_of(loader: dict) -> int:
    """The loader's ``batch_size``, which a ``DualDomainSampler``'s counts decide."""
    given, sampler = loader.get('batch_size'), loader.get('sampler')
    if not (isinstance(sampler, dict) and str(sampler['type']).endswith('DualDomainSampler')):
        return given or 1
    counted = sampler.get('num_source', 1) + sampler.get('num_target', 1)
    counted += sampler.get('num_labelled', 0)
    if given not in (None, counted):
        raise UserError(
            f'train_dataloader.batch_size is {given}, but its sampler gives {counted} a step.'
            '\nLeave batch_size out, and set train_dataloader.sampler.num_source and num_target.'
        )
    return counted


def follow_class_order(loaders: list[Any], classes: tuple[str, ...] | None) -> None:
    """Give data sets that name a checkpoint's ``classes`` in another order its order, in place."""
    for settings in nested_dicts(loaders):
        metainfo = settings.get('metainfo') or {}
        named = list(metainfo.get('classes') or ())
        if classes and sorted(named) == sorted(classes):
            metainfo['classes'] = classes
            if isinstance(palette := metainfo.get('palette'), list) and len(palette) == len(named):
                metainfo['palette'] = [palette[named.index(name)] for name in classes]
