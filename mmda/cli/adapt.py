"""Adapt a detector to unlabelled target images, export it, and report whether that helped.

The work dir gets config.py, export/config.py, export/model.pth and report.html. The exit status is
3 if the model got worse on --val.
"""

import argparse
import shlex
import sys

from mmda.apis import adapt_detector
from mmda.cli.data_arguments import add_data_argument, data_argument
from mmda.cli.model_arguments import add_rename_argument, add_tile_size_argument
from mmda.datasets.paths import short
from mmda.workflows.adapt.method import method_names
from mmda.workflows.adapt.run import STAGE_NAMES

WORSE = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_data_argument(parser, '--source', 'labelled data: directories, label files or lists')
    add_data_argument(parser, '--target', 'images or videos to adapt to', labelled=False)
    add('--work-dir', default='work_dirs/adapt', help='default: %(default)s')
    add('--config', help="your detector's config (default: the one inside the checkpoint)")
    add('--checkpoint', help='its weights, or a work dir (default: train a new detector)')
    add_data_argument(parser, '--val', 'labelled target images, for the report and the thresholds')
    add_data_argument(parser, '--labelled', 'other labelled target images, to train on')
    add_data_argument(parser, '--source-val', 'source images to score on (default: hold some out)')
    add('--classes', nargs='+', action='extend', metavar='NAME', help='the classes to keep')
    add_rename_argument(parser)
    add('--method', help=f'{", ".join(method_names())}, or a file of your own (default: best)')
    add('--vit', help="the labeller's ViT: timm's name, a directory, or none")
    add('--iters', type=int, help='training steps (default: from the machine and the data)')
    add('--size', type=int, help="the longer side of the detector's input, in pixels")
    add_tile_size_argument(parser, 'from the sizes of the objects')
    add('--seed', type=int, help='default: 0')
    add('--amp', action='store_true', default=None, help='force mixed precision')
    add('--gpus', type=int, metavar='N', help='train in N processes, one for each GPU')
    add('--resume', action='store_true', help='continue the run; omitted flags keep their values')
    stop = parser.add_mutually_exclusive_group().add_argument
    stop('--stop-after', choices=STAGE_NAMES, metavar='STAGE', help=', '.join(STAGE_NAMES))
    stop('--dry-run', action='store_true', help='check the data and write the config alone')


def run(args: argparse.Namespace) -> None:
    names = ('config', 'checkpoint', 'classes', 'method', 'vit', 'iters', 'seed', 'amp', 'gpus')
    result = adapt_detector(
        data_argument(args, '--source'),
        data_argument(args, '--target'),
        args.work_dir,
        val=data_argument(args, '--val'),
        labelled=data_argument(args, '--labelled'),
        source_val=data_argument(args, '--source-val'),
        rename=dict(args.rename),
        size=args.size,
        tile_size=args.tile_size,
        resume=args.resume,
        stop_after='data' if args.dry_run else args.stop_after,
        verbose=True,
        **{name: getattr(args, name) for name in names},
    )
    outputs = {
        'Pseudo-labels': result.pseudo_labels,
        'Model': result.export,
        'Report': result.report,
    }
    for title, path in outputs.items():
        if path:
            print(f'{title}: {path}')
    if not result.verdict:
        print(f'To continue: mmda adapt --resume --work-dir {shlex.quote(short(result.work_dir))}')
        return
    print(result.verdict.text)
    if result.verdict.outcome == 'worse':
        sys.exit(WORSE)
