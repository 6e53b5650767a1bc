import json
import platform
import sys
from unittest import mock

import pytest
import torch

from mmda.engine import AdaptationRunner, allocator
from tests.engine.toy import toy_config
from tests.processes import run

# The setting cannot be undone, so it is tried in a process of its own.
PROBE = """
import os, runpy, sys

def megabytes():
    return int(open('/proc/self/statm').read().split()[1]) * os.sysconf('SC_PAGE_SIZE') / 2**20

def held_after_freeing():
    for _ in range(3):
        b'x' * (64 << 20)
    return megabytes() - start

start = megabytes()
held = [held_after_freeing()]
runpy.run_path(sys.argv[1])['keep_freed_memory']()
held.append(held_after_freeing())
if os.fork() == 0:
    print([*held, megabytes() - start])
else:
    os.wait()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != 'glibc', reason='needs glibc')
def test_freed_memory_is_kept_and_reused_but_not_handed_to_workers():
    output = run('env', '-i', sys.executable, '-c', PROBE, allocator.__file__)
    by_default, kept, in_worker = json.loads(output)
    assert by_default < 10
    assert 60 < kept < 80
    assert in_worker < 10


@pytest.mark.skipif(torch.cuda.is_available(), reason='needs a machine without a GPU')
def test_runner_asks_for_it_on_a_cpu(tmp_path):
    with mock.patch('mmda.engine.runner.keep_freed_memory') as keep:
        AdaptationRunner.from_cfg(toy_config(tmp_path))
    keep.assert_called_once()
