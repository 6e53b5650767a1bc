"""Train a labeller on the source, and write its boxes on the target as a dataset.

Train any detector, of any library, on that together with the source.
"""

import argparse
from pathlib import Path

from mmda.apis import generate_pseudo_labels
from mmda.cli.data_arguments import add_data_argument, data_argument
from mmda.cli.model_arguments import add_rename_argument, add_tile_size_argument
from mmda.datasets.writers import WRITERS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_argument(parser, '--source', 'labelled data', required=True)
    add_data_argument(
        parser, '--target', 'images or videos to label', labelled=False, required=True
    )
    add_rename_argument(parser)
    add = parser.add_argument
    add('--classes', nargs='+', action='extend', metavar='NAME', help='the classes to keep')
    add('--out', type=Path, required=True, metavar='DIR', help='a new or empty directory')
    add('--format', choices=list(WRITERS), default='coco', help='default: %(default)s')
    add('--vit', default='auto', help="one of timm's ViTs, by name or directory (default: DINOv2)")
    add('--iters', type=int, default=2000, help="the labeller's steps (default: %(default)s)")
    add('--size', type=int, default=1333, help="the most pixels of its input's longer side")
    add_tile_size_argument(parser, 'from the sizes of the objects')
    add('--seed', type=int, default=0)
    add('--work-dir', help='keep the labeller there, and reuse it (default: a temporary directory)')


def run(args: argparse.Namespace) -> None:
    source, target = data_argument(args, '--source'), data_argument(args, '--target')
    assert source and target
    names = ('format', 'classes', 'vit', 'iters', 'size', 'tile_size', 'seed', 'work_dir')
    options = {name: getattr(args, name) for name in names}
    result = generate_pseudo_labels(
        source, target, args.out, rename=dict(args.rename), verbose=True, **options
    )
    box_count = sum(result.box_counts.values())
    print(
        f'Wrote {box_count:,} model-labelled boxes on {result.image_count:,} images to {args.out} '
        f'({args.format})'
    )
    for name, count in result.box_counts.items():
        print(f'  {name}: {count:,} that score {result.thresholds[name]:.2f} or more')
    for path in result.skipped:
        print(f'Skipped {path}: it cannot be read.')
    scored = f'{result.holdout_size} held-out' if result.holdout_size else 'its training'
    print(f'The labeller scores {result.labeller_ap50} AP50 on {scored} source images.')
    if result.warning:
        print(f'Warning: do not train on this dataset: {result.warning}. Increase --iters.')
