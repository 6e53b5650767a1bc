"""The arguments that `mmda train` and `mmda test` share with MMDetection's scripts."""

import argparse

from mmengine import Config, DictAction

from mmda.config import load_config


def _setting(text: str) -> str:
    if '=' not in text:
        raise argparse.ArgumentTypeError(f'{text!r} is not KEY=VALUE')
    return text


class _Settings(DictAction):
    @staticmethod
    def _parse_iterable(text: str) -> object:
        # MMEngine drops every space, which would turn a path into another.
        if ' ' in text and not text.startswith(('[', '(')):
            return text
        return DictAction._parse_iterable(text)


def add_config_arguments(parser: argparse.ArgumentParser, default_work_dir: str) -> None:
    parser.add_argument('config', help='a config file, or a shipped one such as configs/gpa/...')
    parser.add_argument('--work-dir', help=f'where to write (default: {default_work_dir})')
    parser.add_argument(
        '--cfg-options',
        nargs='+',
        type=_setting,
        action=_Settings,
        metavar='KEY=VALUE',
        help='override settings, such as randomness.seed=1 or "key=[a,b]"',
    )
    parser.add_argument(
        '--launcher',
        choices=['none', 'pytorch', 'slurm', 'mpi'],
        default='none',
        help='what started the processes',
    )
    # torch.distributed.launch, which mim uses, passes one of these and sets LOCAL_RANK as well.
    parser.add_argument('--local-rank', '--local_rank', type=int, help=argparse.SUPPRESS)


def config_from(args: argparse.Namespace) -> Config:
    """The config named by the arguments of ``add_config_arguments``, with them applied."""
    cfg = load_config(args.config, args.cfg_options)
    cfg.launcher = args.launcher
    if args.work_dir:
        cfg.work_dir = args.work_dir
    return cfg
