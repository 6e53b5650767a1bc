"""Build a benchmark's data from what its authors publish.

It goes under $MMDA_DATA, by default data/, where the shipped configs look. Run the command again
to go on after a break.
"""

import argparse
import sys
import zlib
from pathlib import Path
from zipfile import BadZipFile

from mmda.datasets.paths import data_path
from mmda.errors import UserError
from mmda.utils.progress import show_progress
from mmda.workflows.data.build import BENCHMARKS, build_benchmark


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('benchmark', choices=BENCHMARKS)
    parser.add_argument(
        '--from',
        dest='copy',
        type=Path,
        metavar='PATH',
        help='a clone or zip of the cells or CARLA repository, in place of the download',
    )
    parser.add_argument(
        '--bdd100k',
        type=Path,
        nargs='+',
        action='extend',
        default=[],
        metavar='PATH',
        help="for the streets: folders or zips with BDD100K's 100K val images and their labels",
    )


def run(args: argparse.Namespace) -> None:
    try:
        with show_progress(sys.stderr.isatty()):
            build_benchmark(args.benchmark, data_path('.'), args.copy, args.bdd100k)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f'{error}. Data goes under $MMDA_DATA, now {data_path(".")}.') from error
    except (BadZipFile, zlib.error) as error:
        raise UserError(f'A zip file is damaged: {error}. Delete it, and get it again.') from error
