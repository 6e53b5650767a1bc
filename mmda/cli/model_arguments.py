"""The arguments that the commands on a trained model share."""

import argparse

from mmda.config.errors import report_config_errors
from mmda.deploy.predictor import Predictor


def _renaming(text: str) -> tuple[str, str]:
    old, _, new = text.partition('=')
    if not (old and new):
        raise argparse.ArgumentTypeError(f'{text!r} is not OLD=NEW')
    return old, new


def add_rename_argument(parser: argparse.ArgumentParser) -> None:
    many: dict = dict(nargs='+', action='extend', default=[], metavar='OLD=NEW')
    parser.add_argument('--rename', type=_renaming, help='rename or merge classes', **many)


def add_tile_size_argument(parser: argparse.ArgumentParser, default: str) -> None:
    text = f"the longer side of a tile in the image's pixels, or 0 for none (default: {default})"
    parser.add_argument('--tile-size', type=int, metavar='PIXELS', help=text)


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('model', help='an `mmda adapt` work dir, an export folder, a checkpoint or an ONNX file')
    add('--config', help="the checkpoint's config (default: the one inside it)")
    add('--threshold', type=float, help="the least score for all classes (default: the model's)")
    add_tile_size_argument(parser, "the model's")


def predictor_from(args: argparse.Namespace) -> Predictor:
    with report_config_errors(args.config or args.model):
        predictor = Predictor.open(args.model, args.config)
    if args.tile_size is not None:
        predictor = predictor.with_tile_size(args.tile_size)
    return predictor if args.threshold is None else predictor.with_threshold(args.threshold)
