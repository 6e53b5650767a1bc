"""Every test runs offline, in folders of its own."""

import gc
import importlib
import os

import pytest
from hypothesis import settings

settings.register_profile('seeded', derandomize=True, deadline=None, database=None)
settings.load_profile('seeded')

# Before any import reads them. Models this small gain nothing from more threads.
os.environ['HF_HUB_OFFLINE'] = '1'
os.environ.setdefault('OMP_NUM_THREADS', '1')

# Triton reads this when it is imported, and then runs its kernels in Python.
if not importlib.import_module('torch').cuda.is_available():
    os.environ['TRITON_INTERPRET'] = '1'

# Tests may then import MMDetection's models first, which on mmcv-lite need our operators.
importlib.import_module('mmda')
# MMEngine collects garbage for each data set that it builds. Going through the imported modules
# each time would be most of a tiny run.
gc.freeze()


@pytest.fixture(autouse=True, scope='session')
def private_caches(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv('MMDA_CACHE', str(tmp_path_factory.mktemp('cache')))
        yield


@pytest.fixture(scope='module')
def accept_untrained_models():
    """Let models with random weights give pseudo-labels, so that a tiny run trains on some."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr('mmda.pseudo_labeling.generate.MIN_SCORE_THRESHOLD', 0)
        patch.setattr('mmda.pseudo_labeling.generate.MIN_CONFIDENT_AP50', 0)
        yield
