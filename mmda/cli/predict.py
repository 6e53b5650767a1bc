"""Detect objects in images or videos, and write the boxes as a dataset."""

import argparse
from pathlib import Path

from mmda.cli.model_arguments import add_model_arguments, predictor_from
from mmda.datasets.frames import Frames
from mmda.datasets.writers import WRITERS
from mmda.errors import UserError
from mmda.workflows.predict import DRAWN, predict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_argument
    add('input', nargs='+', help='images, videos, or directories of them')
    add('--out', type=Path, required=True, metavar='DIR', help='a new or empty directory')
    add('--format', choices=list(WRITERS), default='coco', help='default: %(default)s')
    add('--draw', action='store_true', help=f'also draw the boxes, into DIR/{DRAWN}')
    add('--every', type=int, default=1, metavar='N', help="take every N-th of a video's frames")
    add('--no-images', action='store_true', help='write the boxes without the images or frames')


def run(args: argparse.Namespace) -> None:
    if args.every < 1:
        raise UserError(f'--every {args.every}: use 1 or more.')
    frames, output_directory = Frames(args.input, every=args.every), args.out.expanduser()
    predictor = predictor_from(args)
    image_count, box_counts = predict(
        predictor, frames, output_directory, args.format, args.draw, not args.no_images
    )
    print(
        f'Wrote {sum(box_counts.values()):,} boxes on {image_count:,} images to {output_directory} '
        f'({args.format})'
    )
    for (name, count), threshold in zip(box_counts.items(), predictor.thresholds, strict=False):
        print(f'  {name}: {count:,} that score {threshold:.2f} or more')
    if frames.skipped:
        print(f'Damaged files, named above: {len(frames.skipped):,}')
