import ctypes
import gc
import multiprocessing
import os
import platform
import re
import sys
from pathlib import Path

import pytest
from mmengine.hooks import Hook

from mmda.engine import AdaptationRunner
from tests.engine.detectors import every_part, method_config
from tests.processes import run

# Over some 1,200 steps, in megabytes but for Python's objects. What is resident is the heap's
# high-water mark, which an unusual step can raise; a leak shows in what is in use.
GROWTH = dict(heap=5, objects=2000, main=60, worker=5)


class MallocInfo(ctypes.Structure):
    _fields_ = [('before', ctypes.c_int * 7), ('in_use', ctypes.c_int), ('after', ctypes.c_int * 2)]


def heap_megabytes():
    """What malloc has handed out and not got back."""
    mallinfo = ctypes.CDLL(None).mallinfo
    mallinfo.restype = MallocInfo
    return mallinfo().in_use / 2**20


def resident_megabytes(pid):
    return int(re.search(r'RssAnon:\s*(\d+)', Path(f'/proc/{pid}/status').read_text())[1]) / 1024


class MemoryHook(Hook):
    """Reads the memory of this process and of its loader worker every 100 steps."""

    def __init__(self):
        self.readings = []

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter % 100 == 50:
            (worker,) = multiprocessing.active_children()
            gc.collect()
            reading = dict(heap=heap_megabytes(), objects=sys.getallocatedblocks())
            reading.update(main=resident_megabytes(os.getpid()))
            self.readings.append(dict(reading, worker=resident_megabytes(worker.pid)))


def train_and_measure(data_root, work_dir):
    options = {
        **every_part(data_root),
        'train_dataloader.num_workers': 1,
        'train_cfg': dict(max_iters=2000, val_interval=400),
        'default_hooks.checkpoint': dict(interval=200, max_keep_ckpts=1),
    }
    cfg = method_config('mega_cda', data_root, work_dir, options)
    # Blocks of several sizes would fragment a heap that is never trimmed. No size is rare, since
    # oneDNN caches megabytes of kernels the first time that it meets one.
    resize = dict(type='RandomChoiceResize', scales=[(48, 32), (64, 48), (96, 64)])
    cfg.train_dataloader.dataset.source.pipeline.insert(-1, resize)
    runner = AdaptationRunner.from_cfg(cfg)
    runner.register_hook(hook := MemoryHook())
    runner.train()
    series = {name: [round(reading[name], 1) for reading in hook.readings] for name in GROWTH}
    print(series)
    for name, readings in series.items():
        # From after the first save and evaluation.
        assert min(readings[-3:]) - min(readings[5:8]) < GROWTH[name], name


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != 'glibc', reason='needs glibc')
def test_memory_is_flat_over_2000_steps(tmp_path, streets):
    # In a new process: here, growth could hide in the memory that earlier tests have freed.
    run(sys.executable, '-m', 'tests.engine.test_memory', streets, tmp_path)


if __name__ == '__main__':
    gc.freeze()  # See conftest.py.
    train_and_measure(*sys.argv[1:])
