"""Train every config of a benchmark, then print its table and write its report.

Finished runs are skipped and unfinished ones resumed, so the same command goes on after a stop.
"""

import argparse
import shlex
from pathlib import Path
from typing import Any

from mmda.cli.options import add_config_arguments
from mmda.errors import UserError
from mmda.reports.page import check_replaceable
from mmda.reports.report import TITLE, Report
from mmda.workflows.reproduce.launch import devices, failure, launch
from mmda.workflows.reproduce.plan import config_names, plan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('benchmark', help='such as city_foggy or sim10k_city')
    parser.add_argument(
        '--methods', nargs='+', help='only these, with their baselines and oracles (default: all)'
    )
    parser.add_argument('--seeds', nargs='+', type=int, default=[0], help='default: 0')
    parser.add_argument('--ablations', action='store_true', help="also the methods' ablations")
    parser.add_argument(
        '--gpus', type=int, default=1, metavar='N', help='train N runs at a time, one on each GPU'
    )
    parser.add_argument(
        '--work-dir', type=Path, default=Path('work_dirs'), help='holds all (default: work_dirs)'
    )
    parser.add_argument('--dry-run', action='store_true', help='print the commands, and run none')
    parser.add_argument(
        '--cfg-options', nargs='+', default=[], metavar='KEY=VALUE', help='settings for every run'
    )


def _as_train_reads(options: list[str]) -> dict[str, Any]:
    parser = argparse.ArgumentParser('mmda reproduce', usage=argparse.SUPPRESS)
    add_config_arguments(parser, '')
    settings = parser.parse_args(['-', '--cfg-options', *options]).cfg_options if options else {}
    for key, flag in {'randomness.seed': '--seeds', 'work_dir': '--work-dir'}.items():
        if key in settings:
            raise UserError(f'--cfg-options {key} differs from run to run. Use {flag}.')
    return settings


def run(args: argparse.Namespace) -> None:
    names = config_names(args.benchmark)
    chosen = [name for name in names if args.ablations or 'ablations' not in name.parts]
    jobs = plan(chosen, args.methods, args.seeds, _as_train_reads(args.cfg_options), args.work_dir)
    for job in jobs:
        if job.is_finished:
            print(f'# finished: {str(job.work_dir)!r}')
        elif args.dry_run:
            print(shlex.join(['mmda', *job.arguments(args.cfg_options, job.burn_in)]))
    if args.dry_run:
        return
    page = args.work_dir / f'{args.benchmark}.html'
    check_replaceable(page, TITLE)
    failed = launch(jobs, args.cfg_options, devices(args.gpus))
    # Earlier calls' methods and seeds too, so that the page stays the benchmark's whole table.
    folders = (args.work_dir / name for name in names)
    report = Report([folder for folder in folders if any(folder.glob('seed*/metrics.json'))])
    report.save(page)
    print(f'\n{report.markdown()}\n\nWrote {page}')
    if failed:
        raise failure(failed)
