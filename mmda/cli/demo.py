"""Train a baseline, MeGA-CDA and GPA on drawn street scenes, and compare them in fog.

It needs no download and no GPU.
"""

import argparse
import itertools
from pathlib import Path

from mmda.engine.work_dir import make_work_dir
from mmda.errors import UserError
from mmda.workflows.demo.run import PICTURE, run_demo
from mmda.workflows.demo.scenes import CLASSES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--iters', type=int, default=1000, help='steps of each run (default: 1000)')
    parser.add_argument('--seed', type=int, default=0)
    parser.add_argument(
        '--amp',
        action=argparse.BooleanOptionalAction,
        help='force mixed precision, or fp32 (default: bf16 where the hardware has it)',
    )
    parser.add_argument('--work-dir', type=Path, help='default: a new folder in work_dirs/demo')


def run(args: argparse.Namespace) -> None:
    if args.iters < 2:
        raise UserError(f'--iters {args.iters}: the demo needs at least 2 steps.')
    folders = (Path('work_dirs', 'demo', f'run{number}') for number in itertools.count(1))
    work_dir = args.work_dir or next(folder for folder in folders if not folder.exists())
    if work_dir.is_dir() and any(work_dir.iterdir()):
        raise UserError(
            f'{work_dir} is not empty, and is never overwritten. Choose another --work-dir.'
        )
    make_work_dir(work_dir)
    results = run_demo(work_dir, args.iters, args.seed, args.amp)

    keys = ['target/AP50', *(f'target/AP50_{name}' for name in CLASSES)]
    print(f'\n{"Target (fog)":14}' + ''.join(f'{name:>8}' for name in ('AP50', *CLASSES)))
    for title, metrics in results.items():
        print(f'{title:14}' + ''.join(f'{metrics[key]:8.1f}' for key in keys))
    print(f'\nDetections before and after: {work_dir / PICTURE}')
