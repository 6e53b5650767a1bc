"""Read a data set, or a config's data, as training would, and say what is there.

Prints the files that are read, the images, the boxes that train by class, and all that would be
left out or refused. The exit status is 1 if training would refuse the data.
"""

import argparse
import json
import sys
from contextlib import redirect_stdout
from typing import Any

from mmda import register_all_modules
from mmda.cli.data_arguments import add_data_argument, data_argument
from mmda.datasets import DataArgument, ImageSet
from mmda.datasets.paths import short
from mmda.datasets.readers import NoLabelsError, read_labels
from mmda.datasets.records import refuse_fatal
from mmda.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_argument(
        parser, 'path', 'directories, label files, lists or videos, or one config (.py)'
    )
    parser.add_argument('--json', action='store_true', help='print the result as JSON')


def _read_paths(given: DataArgument) -> ImageSet:
    """Labelled data, or else bare images. A refusal becomes a fatal problem."""
    options = given.options.given()
    try:
        try:
            return read_labels(given.paths, flag=given.options.flag, **options)
        except NoLabelsError:
            if options.keys() - {'split', 'fog_level'}:
                raise
            return given.read_images()
    except UserError as error:
        return ImageSet.refused(error)


def _read_config(given: DataArgument) -> dict[str, ImageSet]:
    if given.paths[1:] or given.options.given():
        raise UserError(f'{given}: a config says itself what to read. Give it alone.')
    register_all_modules()  # only a config needs torch, and so do these two
    from mmda.config.load import apply_fog_level, load_config
    from mmda.datasets.inspection import inspect_config

    with redirect_stdout(sys.stderr):  # pycocotools and MMEngine talk while they load
        cfg = load_config(short(given.paths[0]))
        apply_fog_level(cfg)
        found = inspect_config(cfg)
    if not found:
        raise UserError(f'{given}: names no data. Give a config that has a train_dataloader.')
    return found


def run(args: argparse.Namespace) -> None:
    given = data_argument(args, 'path')
    assert given
    is_config = any(path.endswith('.py') for path in given.paths)
    found = _read_config(given) if is_config else {str(given): _read_paths(given)}
    for name, data in found.items():
        if data.images:
            print(_describe(name, data), file=sys.stderr if args.json else sys.stdout)
    problems = dict.fromkeys(problem for data in found.values() for problem in data.problems)
    if args.json:
        reports = {name: _report(data) for name, data in found.items()}
        report = next(iter(reports.values()))
        if is_config:  # the first data set's figures, and every one's problems
            report = {**report, 'problems': [p.text for p in problems], 'datasets': reports}
        print(json.dumps(report, indent=2))
    refuse_fatal(problems)


def _report(data: ImageSet) -> dict[str, Any]:
    return dict(
        format=data.format,
        images=len(data.images),
        boxes={name: count for name, count in data.box_counts().items() if count},
        problems=[problem.text for problem in data.problems],
    )


def _describe(name: str, data: ImageSet) -> str:
    counts = data.box_counts()
    rows = [('format', data.format), *data.protocol.items(), ('images', f'{len(data.images):,}')]
    if counts:
        rows.append(('boxes', f'{sum(counts.values()):,}'))
        rows += [(f'  {class_name}', f'{count:,}') for class_name, count in counts.items()]
    width = max(len(label) for label, _ in rows)
    lines = [f'{label:{width}}  {value}' for label, value in rows] + data.notes
    lines += [f'{"refused" if p.fatal else "warning"}: {p.text}' for p in data.problems]
    return '\n  '.join([name, *lines])
