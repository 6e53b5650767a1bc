"""Evaluate a checkpoint on a config's test data, and write metrics.json."""

import argparse

from mmengine import Config

from mmda.cli.options import add_config_arguments, config_from
from mmda.config.errors import report_config_errors
from mmda.engine import AdaptationRunner, saved_checkpoints, work_dir_of
from mmda.errors import UserError
from mmda.nesting import nested_dicts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, 'test/ in the work dir of training')
    parser.add_argument('checkpoint', help='a checkpoint of mmda or MMDetection')
    parser.add_argument('--out', metavar='FILE.pkl', help='also write the predictions there')
    parser.add_argument('--show', action='store_true', help='show the detections in a window')
    parser.add_argument('--show-dir', help='draw the detections into this folder')
    parser.add_argument('--wait-time', type=float, default=2, help='seconds to show each image')
    parser.add_argument('--tta', action='store_true', help='use test-time augmentation')
    parser.add_argument(
        '--attention', action='store_true', help="measure MeGA-CDA's attention against the boxes"
    )
    parser.add_argument(
        '--pictures', action='store_true', help='draw attention, proposal graphs and RoI features'
    )


def _augment(cfg: Config) -> None:
    if not (cfg.get('tta_model') and cfg.get('tta_pipeline')):
        raise UserError(f'{cfg.filename}: --tta needs tta_model and tta_pipeline. Add them.')
    cfg.model = {**cfg.tta_model, 'module': cfg.model}
    for settings in nested_dicts(cfg.test_dataloader):
        if 'pipeline' in settings:
            settings['pipeline'] = cfg.tta_pipeline


def run(args: argparse.Namespace) -> None:
    cfg = config_from(args)
    if missing := [key for key in ('model', 'test_dataloader') if not cfg.get(key)]:
        raise UserError(f'{args.config}: sets no {" or ".join(missing)}. Give a whole config.')
    if args.out and not args.out.endswith(('.pkl', '.pickle')):
        raise UserError(f'--out {args.out}: predictions are pickled. End the name with .pkl.')
    if not args.work_dir or saved_checkpoints(args.work_dir):
        # Apart, so that the metrics.json of training stays that of its last step.
        cfg.work_dir = str(work_dir_of(cfg) / 'test')
    cfg.load_from, cfg.resume = args.checkpoint, False
    if args.show or args.show_dir:
        drawing = dict(type='DetVisualizationHook', draw=True, show=args.show)
        drawing.update(wait_time=args.wait_time, test_out_dir=args.show_dir)
        cfg.merge_from_dict({'default_hooks.visualization': drawing})
    if args.attention:
        cfg.merge_from_dict({'default_hooks.attention': dict(type='AttentionPrecisionHook')})
    if args.pictures:
        hook = dict(type='AdaptationPicturesHook', in_test=True)
        cfg.merge_from_dict({'default_hooks.pictures': hook})
    if args.tta:
        _augment(cfg)
    if args.out:
        metrics = cfg.test_evaluator
        metrics = metrics if isinstance(metrics, list) else [metrics]
        cfg.test_evaluator = [*metrics, dict(type='DumpDetResults', out_file_path=args.out)]
    with report_config_errors(args.config):
        AdaptationRunner.from_cfg(cfg).test()
