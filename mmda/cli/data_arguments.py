"""How every command declares an argument that names data."""

import argparse

from mmda.datasets.argument import DataArgument
from mmda.datasets.readers.description import CHOICES, FORMATS
from mmda.errors import UserError

_EITHER = dict(
    format=', '.join(FORMATS),
    split='train, val, test, all, or the name of any list, folder or label file',
    fog_level='of Foggy Cityscapes: 0.005, 0.01, 0.02 or all',
)
_LABELLED = dict(
    _EITHER,
    images='the image folder',
    names="the file of YOLO's class names",
    no_label_file='images without a label file: skip them, or they are empty',
    outside_boxes="many boxes cross the edge: cut them, or COCO's bbox holds corners",
    other_size='the labels state another shape of image: stretch the boxes, or ignore it',
)
_BARE = dict(_EITHER, pattern="a glob for the images' paths, such as 'cam2/*.png'")


def _prefix(name: str) -> str:
    return f'{name}-' if name.startswith('--') else '--'


def _attribute(name: str) -> str:
    return name.lstrip('-').replace('-', '_')


def add_data_argument(
    parser: argparse.ArgumentParser,
    name: str,
    help: str,
    required: bool = False,
    labelled: bool = True,
) -> None:
    """Add ``--source PATH ...`` with ``--source-format`` etc.; a positional gets ``--format``."""
    flag: dict = dict(action='extend', required=required, metavar='PATH') if name[0] == '-' else {}
    parser.add_argument(name, nargs='+', help=help, **flag)
    group = parser.add_argument_group(f'what the files of {name} may leave open')
    for key, text in (_LABELLED if labelled else _BARE).items():
        group.add_argument(
            _prefix(name) + key.replace('_', '-'),
            dest=f'{_attribute(name)}_{key}',
            action='append',
            choices=CHOICES.get(key),
            metavar=None if key in CHOICES and key != 'format' else key.split('_')[-1].upper(),
            help=text,
        )


def data_argument(args: argparse.Namespace, name: str) -> DataArgument | None:
    """What was given for the argument that `add_data_argument` declared under this name."""
    paths, options = getattr(args, _attribute(name)), {}
    for key in {**_LABELLED, **_BARE}:
        if values := getattr(args, f'{_attribute(name)}_{key}', None):
            flag = _prefix(name) + key.replace('_', '-')
            if not paths:
                raise UserError(f'{flag} needs {name}.')
            if len(set(values)) > 1:
                raise UserError(f'{flag} holds for every path, so give it once.')
            options[key] = values[0]
    if not paths:
        return None
    return DataArgument.from_paths(*paths, flag=_prefix(name), **options)
