"""Works out which class each output of a trained detector stands for.

A checkpoint's own list can mislead. ``CocoDataset`` numbers classes in its JSON file's order,
skipping those that the file lacks, and a head can have more outputs than there were classes.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mmdet.datasets import CocoDataset
from mmdet.registry import DATASETS
from mmengine import Config

from mmda.datasets.pipelines import type_name
from mmda.engine.checkpoint import Checkpoint
from mmda.errors import UserError, first_few
from mmda.nesting import nested_dicts

Names = tuple[str, ...]
UNUSED = 'unused_'
NAME_THEM = "Name the outputs in order: add output_classes = ('first', 'second') to the config."


def _as_names(classes: object) -> Names:
    return (classes,) if isinstance(classes, str) else tuple(classes or ())  # type: ignore[arg-type]


def _datasets(cfg: Config, *splits: str) -> list[dict]:
    loaders = [cfg.to_dict().get(f'{split}_dataloader') for split in splits]
    return [part for part in nested_dicts(loaders) if type_name(part) in DATASETS.module_dict]


def _configured(cfg: Config, count: int | None) -> Names:
    """For a checkpoint that names no classes. A data set's default names must fit exactly."""
    datasets = _datasets(cfg, 'train', 'test', 'val')
    given = [*(dataset.get('metainfo') for dataset in datasets), cfg.get('metainfo')]
    defaults = [getattr(DATASETS.module_dict[type_name(d)], 'METAINFO', None) for d in datasets]
    lists = [_as_names((info or {}).get('classes')) for info in given]
    if not any(lists):
        lists = [_as_names((info or {}).get('classes')) for info in defaults]
        lists = [names for names in lists if len(names) == count]
    return next(filter(None, lists), ())


def _coco_files(cfg: Config, *splits: str) -> list[Path]:
    """The annotation files whose order ``CocoDataset`` follows."""
    return [
        Path(dataset.get('data_root') or '', dataset.get('ann_file') or '')
        for dataset in _datasets(cfg, *splits)
        if getattr(DATASETS.module_dict[type_name(dataset)], 'load_data_list', None)
        is CocoDataset.load_data_list
    ]


def _order_in(path: Path, names: Names) -> Names:
    try:
        listed = [category['name'] for category in json.loads(path.read_bytes())['categories']]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f'{path} gave the model its class order, and cannot be read: {error!r}.\n{NAME_THEM}'
        ) from error
    return tuple(name for name in listed if name in names)


def _training_configs(cfg: Config, checkpoint: Checkpoint) -> list[Config]:
    """The configs that may tell of its ``CocoDataset``: the checkpoint's own, then ``cfg``."""
    if 'mmda_format' in checkpoint.meta or cfg.get('output_classes'):
        return []
    with suppress(UserError):
        stored = checkpoint.config()
        return [stored, cfg] if _coco_files(stored, 'train') else []
    return [cfg]


def is_training_file_gone(cfg: Config, checkpoint: Checkpoint) -> bool:
    """Whether the order of the outputs came from a COCO file that is not here."""
    configs = _training_configs(cfg, checkpoint)
    files = [path for config in configs for path in _coco_files(config, 'train')]
    return bool(files) and not any(path.is_file() for path in files)


def is_order_assumed(cfg: Config, checkpoint: Checkpoint) -> bool:
    """Whether that file had classes of the user's own. COCO's are in the order of its names."""
    datasets = [d for each in _training_configs(cfg, checkpoint) for d in _datasets(each, 'train')]
    return any(d.get('metainfo') for d in datasets) and is_training_file_gone(cfg, checkpoint)


def _as_trained(names: Names, cfg: Config, checkpoint: Checkpoint) -> Names:
    configs = _training_configs(cfg, checkpoint)
    for config in configs:
        files = [path for path in _coco_files(config, 'train') if path.is_file()]
        if orders := {path: _order_in(path, names) for path in files}:
            longest = max(orders.values(), key=len)
            if any(order != longest[: len(order)] for order in orders.values()):
                raise UserError(
                    f'{checkpoint.path} was trained on files that list their classes in different '
                    f'orders ({first_few(list(map(str, orders)))}), so it mixes them.\n{NAME_THEM}'
                )
            return longest or names
    if is_order_assumed(cfg, checkpoint):
        for path in _coco_files(cfg, 'val', 'test'):
            if path.is_file():
                refuse_other_order(path, names)
    return names


def refuse_other_order(path: Path, names: Names) -> None:
    """Where the training file is gone, the user's other files are the evidence of its order."""
    shared = _order_in(path, names)
    if shared != tuple(name for name in names if name in shared):
        raise UserError(
            f'{path} lists its classes in the order {shared}, and the model {names}. CocoDataset '
            "trains in its annotation file's order, and that file is not where the config says, so "
            f'either may be right.\nPut the file back. Or: {NAME_THEM}'
        )


def with_trained_order(cfg: Config, checkpoint: Checkpoint) -> Checkpoint:
    """``checkpoint``, with its class names in the order in which its outputs learnt them."""
    named = checkpoint.classes or ()
    order = _as_names(cfg.get('output_classes')) or _as_trained(named, cfg, checkpoint)
    if order == named or sorted(order) != sorted(named):
        return checkpoint
    meta = {**checkpoint.meta, 'dataset_meta': {'classes': order}}
    return Checkpoint(checkpoint.path, {**checkpoint.contents, 'meta': meta})


def get_trained_classes(classes: Sequence[str]) -> Names:
    """Return ``classes`` without the ``unused_<index>`` names that ``output_classes`` appends."""
    count = len(classes)
    while count > 1 and classes[count - 1] == f'{UNUSED}{count - 1}':
        count -= 1
    return tuple(classes[:count])


def output_classes(cfg: Config, checkpoint: Checkpoint, model: dict) -> Names:
    """A name for each output of ``model``. Those that never trained are called ``unused_<N>``."""
    heads = nested_dicts([model.get(key) for key in ('roi_head', 'bbox_head', 'mask_head')])
    count = next((head['num_classes'] for head in heads if 'num_classes' in head), None)
    names = _as_names(cfg.get('output_classes'))
    names = names or _as_trained(checkpoint.classes or _configured(cfg, count), cfg, checkpoint)
    if not names:
        raise UserError(
            f'Neither {checkpoint.path} nor its config names the {count} classes of the model.\n'
            f'{NAME_THEM}'
        )
    if len(names) > (count := count or len(names)):
        raise UserError(
            f"{checkpoint.path} does not fit the config's model: it has {len(names)} class names "
            f'({first_few(names)}), and num_classes is {count}.\nCheck num_classes. Or: {NAME_THEM}'
        )
    if twice := {name for name in names if names.count(name) > 1}:
        raise UserError(f'{checkpoint.path} has two outputs for {first_few(twice)}.\n{NAME_THEM}')
    return (*names, *(f'{UNUSED}{number}' for number in range(len(names), count)))
