"""Write a detector as config.py and model.pth for plain MMDetection, or as one ONNX file."""

import argparse
from pathlib import Path

from mmda.apis import export_detector
from mmda.cli.data_arguments import add_data_argument, data_argument
from mmda.cli.model_arguments import add_rename_argument
from mmda.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('model', nargs='+', metavar='[CONFIG] MODEL', help='a checkpoint, work dir or export')
    add('out', type=Path, help='the folder to write into, or a file that ends in .onnx')
    add('--onnx', action='store_true', help='write one ONNX file: OUT, or OUT/model.onnx')
    add_data_argument(parser, '--val', "labelled images on which to fit each class's threshold")
    add_rename_argument(parser)


def run(args: argparse.Namespace) -> None:
    if len(args.model) > 2:
        raise UserError(f'{len(args.model) + 1} paths are too many. Give [CONFIG] MODEL OUT.')
    result = export_detector(
        args.model[-1],
        args.out,
        config=args.model[0] if len(args.model) == 2 else None,
        onnx=args.onnx,
        val=data_argument(args, '--val'),
        rename=dict(args.rename),
        verbose=True,
    )
    print(f'Wrote {" and ".join(map(str, result.files))}')
    print('Thresholds:', ', '.join(f'{name} {s:.2f}' for name, s in result.thresholds.items()))
    if result.mmda_components:
        print(
            f'MMDetection lacks {" and ".join(result.mmda_components)}, so the config keeps mmda '
            'in custom_imports. Install mmda where the model runs.'
        )
