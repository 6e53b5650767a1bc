"""Reads checkpoint files without running code from them.

torch's own safe mode refuses the log history in MMEngine's checkpoints, and takes no allow-list
before torch 2.4. This allow-list is handed to one ``torch.load`` call at a time, on any version.
"""

import hashlib
import pickle
import zipfile
from http.client import HTTPException
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlparse

import mmengine.runner.checkpoint
import numpy as np
import torch
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader

from mmda.errors import OTHER_TRAINERS, UserError


def _history_statistic(owner: Any, name: str) -> Any:
    """Pickle stores these four methods as calls to ``getattr``, which must reach nothing else."""
    if owner is not HistoryBuffer or name not in ('min', 'max', 'mean', 'current'):
        raise pickle.UnpicklingError(f'it holds code (a look-up of {name!r})')
    return getattr(owner, name)


_ALLOWED = {
    '__builtin__.bytes',
    '__builtin__.set',
    '_codecs.encode',
    'collections.Counter',
    'collections.OrderedDict',
    'mmengine.config.config.ConfigDict',
    'mmengine.logging.history_buffer.HistoryBuffer',
    'numpy.dtype',
    'torch.Size',
    'torch._utils._rebuild_parameter',
    'torch._utils._rebuild_tensor_v2',
    'torch.device',
}
# Looked up here, since NumPy 1 and 2 each name these in a module that the other may lack.
_NUMPY = {'_reconstruct': np.empty(0).__reduce__()[0], 'scalar': np.float64(0).__reduce__()[0]}


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ('__builtin__', 'getattr'):
            return _history_statistic
        if module in ('numpy.core.multiarray', 'numpy._core.multiarray') and name in _NUMPY:
            return _NUMPY[name]
        if f'{module}.{name}' in _ALLOWED or (module, name) == ('numpy', 'ndarray'):
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f'it holds code ({module}.{name})')


_DATA_PICKLE = SimpleNamespace(
    __name__='data_pickle',
    Unpickler=_DataUnpickler,
    load=lambda file, **options: _DataUnpickler(file, **options).load(),
)


def _download(url: str) -> Path:
    digest = hashlib.sha256(url.encode()).hexdigest()[:16]
    path = Path(torch.hub.get_dir(), 'checkpoints', f'{digest}.pth')
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(path))
        except (OSError, HTTPException) as error:
            raise UserError(
                f'{url}: cannot be downloaded ({error}). Fetch it yourself and give its path.'
            ) from error
    return path


def _is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.lower().endswith('/constants.pkl') for name in archive.namelist())


def read_checkpoint(source: str | Path, map_location: Any = 'cpu') -> Any:
    """The tensors and plain data in a file, or at an http(s) address, that torch saved."""
    is_url = str(source).startswith(('http://', 'https://'))
    path = _download(str(source)) if is_url else Path(source).expanduser()
    if not path.is_file():
        raise UserError(f'{path}: no such checkpoint. Give the path of a .pth file.')
    try:
        if _is_torchscript(path):
            raise pickle.UnpicklingError('it holds code (a TorchScript program)')
        return torch.load(path, map_location, pickle_module=_DATA_PICKLE, weights_only=False)
    except Exception as error:  # A damaged pickle can raise anything.
        if is_url:
            path.unlink()  # The next attempt downloads it again.
        raise UserError(
            f'{source}: not a readable checkpoint: {str(error).split(". ")[0] or "it is empty"}.\n'
            'If the file is cut short, get it again. If it holds more than tensors and plain '
            'data and you trust it, load it yourself and save its state_dict alone.'
            + (f'\n{OTHER_TRAINERS}' if 'it holds code' in str(error) else '')
        ) from error


def read_local_checkpoints_safely() -> None:
    """Make MMEngine, and so ``init_detector`` and the stock runner, read files this way."""
    CheckpointLoader.register_scheme('', read_checkpoint, force=True)


def explain_failed_downloads() -> None:
    """Have MMEngine's own downloads, such as ``torchvision://resnet50``, fail with a message."""
    load_url = mmengine.runner.checkpoint.load_url

    def load_or_explain(url: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return load_url(url, *args, **kwargs)
        except Exception as error:  # A damaged pickle can raise anything.
            copy = Path(torch.hub.get_dir(), 'checkpoints', Path(urlparse(url).path).name)
            fix = f'Delete {copy} to fetch it again' if copy.exists() else 'Go online'
            raise UserError(
                f'{url}: cannot be downloaded or read ({str(error).split(". ")[0]}).\n'
                f'{fix}, or give the path of a whole copy.'
            ) from error

    mmengine.runner.checkpoint.load_url = load_or_explain
