"""Score a model on labelled images, and write a page with its worst mistakes."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

from mmda.apis import evaluate_detector
from mmda.cli.data_arguments import add_data_argument, data_argument
from mmda.cli.model_arguments import add_model_arguments, add_rename_argument
from mmda.reports.evaluation import tables
from mmda.reports.formats import plain_table
from mmda.workflows.evaluate import left_out


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_data_argument(parser, 'data', 'labelled images; of several splits, val')
    add_rename_argument(parser)
    add = parser.add_argument
    add('--json', action='store_true', help='print the figures as JSON, and nothing else')
    add('--out', type=Path, default='evaluation.html', help='the page (default: %(default)s)')


def run(args: argparse.Namespace) -> None:
    data, remarks = data_argument(args, 'data'), sys.stderr if args.json else sys.stdout
    assert data
    page = args.out.expanduser()
    with redirect_stdout(remarks):
        summary = evaluate_detector(
            args.model,
            data,
            config=args.config,
            threshold=args.threshold,
            tile_size=args.tile_size,
            rename=dict(args.rename),
            report=page,
            verbose=True,
        ).summary
    if args.json:
        print(json.dumps(summary, indent=2))
    else:
        for caption, cells in tables(summary).items():
            print(f'\n{caption}\n{plain_table(*cells)}')
    print('', *left_out(summary), f'Wrote {page}', sep='\n', file=remarks)
