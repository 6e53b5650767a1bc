"""Write one HTML page with the tables, curves and pictures of runs.

Folders are searched for runs, so `mmda report work_dirs` reports on all.
"""

import argparse
import sys
from pathlib import Path

from mmda.errors import UserError
from mmda.reports.report import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('folders', nargs='+', type=Path, metavar='WORK_DIR')
    parser.add_argument('--out', type=Path, metavar='FILE', help='the page (default: report.html)')
    formats = parser.add_mutually_exclusive_group()
    for name in ('markdown', 'latex', 'csv'):
        text = 'print the tables in this form; a page then needs --out'
        formats.add_argument(f'--{name}', dest='form', action='store_const', const=name, help=text)


def run(args: argparse.Namespace) -> None:
    report = Report(args.folders)
    for unfinished in report.unfinished:
        print(f'{unfinished.folder}: has no AP50 at its last step.', file=sys.stderr)
    if args.form:
        if not report.tables:
            raise UserError(
                f'No run has a result yet. Without --{args.form}, the page shows curves.'
            )
        print(getattr(report, args.form)())
    if args.out or not args.form:
        page = args.out or Path('report.html')
        report.save(page)
        print(f'Wrote {page}', file=sys.stderr if args.form else sys.stdout)
