"""Says which device will train, and why not the GPU."""

import os
import shutil
from pathlib import Path

import torch

from mmda.errors import UserError


def describe_device() -> str:
    """'cuda (NAME)' or 'cpu', with a remark where torch cannot use a GPU that seems to be there."""
    build = f'torch {torch.__version__}'
    if torch.cuda.is_available():
        name = torch.cuda.get_device_name()
        try:
            torch.zeros(1, device='cuda')
        except RuntimeError as error:
            raise UserError(
                f'{build} cannot use the GPU ({name}): {str(error).splitlines()[0]}\nFree it or '
                'install a torch built for it. To train on the CPU, set CUDA_VISIBLE_DEVICES=-1.'
            ) from error
        return f'cuda ({name})'
    has_driver = shutil.which('nvidia-smi') or Path('/dev/nvidiactl').exists()
    if not has_driver or os.environ.get('CUDA_VISIBLE_DEVICES') in ('', '-1'):
        return 'cpu'
    cause = f'{build} is built without CUDA'
    if torch.version.cuda:
        cause = f'{build} finds no GPU with a driver for CUDA {torch.version.cuda}'
    return f"cpu (NVIDIA's driver is installed, but torch cannot use the GPU: {cause})"
