"""Train a config, then evaluate and save the result."""

import argparse

from mmda.cli.options import add_config_arguments, config_from
from mmda.config.errors import report_config_errors
from mmda.config.schedule import max_iters_of
from mmda.engine import AdaptationRunner, checkpoint_to_resume, locked, work_dir_of
from mmda.engine.settings import check_adapts
from mmda.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, 'work_dirs/<path under configs>/seed<N>')
    parser.add_argument(
        '--resume',
        nargs='?',
        const='auto',
        metavar='CHECKPOINT',
        help="go on from a checkpoint; with none named, from the work dir's latest, if it has one",
    )
    parser.add_argument('--amp', action='store_true', help='force mixed precision')
    parser.add_argument(
        '--auto-scale-lr',
        action='store_true',
        help='scale the learning rate by the total batch size over auto_scale_lr.base_batch_size',
    )


def run(args: argparse.Namespace) -> None:
    cfg = config_from(args)
    needed = ('model', 'train_dataloader', 'train_cfg', 'optim_wrapper')
    if missing := [key for key in needed if not cfg.get(key)]:
        raise UserError(f'{args.config}: sets no {" or ".join(missing)}. Give a whole config.')
    if args.amp:
        cfg.optim_wrapper.type = 'AmpOptimWrapper'
    if args.auto_scale_lr:
        if 'base_batch_size' not in (cfg.get('auto_scale_lr') or {}):
            raise UserError(
                f'{args.config}: --auto-scale-lr needs the batch size that the learning rate was '
                'set for. Add --cfg-options auto_scale_lr.base_batch_size=N.'
            )
        cfg.auto_scale_lr.enable = True
    if args.resume == 'auto':
        cfg.resume = 'auto'
    elif args.resume:
        cfg.first_load_from = cfg.get('load_from')  # Reports compare runs by where they began.
        cfg.resume, cfg.load_from = True, args.resume
    if not args.resume:
        check_adapts(cfg, max_iters_of(cfg))
    with locked(work_dir_of(cfg)), report_config_errors(args.config):
        checkpoint_to_resume(cfg)  # Refuses another run's work dir before a log is left in it.
        AdaptationRunner.from_cfg(cfg).train()
