"""Trains a config as one stage of a workflow. torchrun runs this module once for each process."""

import io
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

from mmengine.dist import is_distributed
from torch.distributed import destroy_process_group

from mmda.config import load_config
from mmda.config.errors import report_config_errors
from mmda.engine import AdaptationRunner, ProgressHook, saved_checkpoints
from mmda.engine.global_state import preserve_global_instances
from mmda.errors import UserError
from mmda.utils.progress import is_progress_shown


def train_config(config: Path, title: str, processes: int = 1, branch_point: str = '') -> None:
    """Train in the directory of ``config``, from its latest checkpoint.

    The workflow must have verified the training data, and generated any pseudo-labels.

    Args:
        title: The title of the progress bar.
        processes: The number of processes to launch. With 1, training runs in this process, and in
            its process group if it has one.
        branch_point: Another run's checkpoint to resume from, if the directory has none.
    """
    arguments = [str(config), title if is_progress_shown() else '', branch_point]
    if processes == 1:
        with preserve_global_instances(), report_config_errors(config):
            _train_in_process(*arguments)
        return
    torchrun = [sys.executable, '-m', 'torch.distributed.run', '--standalone']
    options = ['--local_addr=127.0.0.1', f'--nproc_per_node={processes}']
    if subprocess.run([*torchrun, *options, '-m', __name__, *arguments]).returncode:
        raise UserError('Training stopped, for the cause above. Pass --resume to continue.')


def _train_in_process(config: str, title: str, branch_point: str) -> None:
    cfg, work_dir = load_config(config), Path(config).parent
    cfg.update(work_dir=str(work_dir), resume='auto')
    cfg.launcher = 'pytorch' if is_distributed() else 'none'
    if branch_point and not saved_checkpoints(work_dir):
        cfg.update(first_load_from=cfg.load_from, load_from=branch_point, resume=True)
    with redirect_stdout(io.StringIO()):  # The log goes to its file alone.
        runner = AdaptationRunner.from_cfg(cfg)
        runner.is_data_verified = True
        runner.train_loop  # noqa: B018  Builds the dataset; pycocotools prints as it loads a file.
    if title:
        runner.register_hook(ProgressHook(title))
    runner.train()


if __name__ == '__main__':
    try:
        with report_config_errors(sys.argv[1]):
            _train_in_process(*sys.argv[1:])
    except UserError as error:
        sys.exit(f'mmda: error: {error}')
    destroy_process_group()
