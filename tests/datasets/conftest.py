import pytest
from mmengine.registry import DefaultScope

from tests.miniatures import write_all


@pytest.fixture(autouse=True)
def mmdet_scope():
    with DefaultScope.overwrite_default_scope('mmdet'):
        yield


@pytest.fixture(autouse=True)
def no_forced_collection(monkeypatch):
    """MMEngine collects garbage for every dataset, which would be most of the tests' time."""
    monkeypatch.setattr('mmengine.dataset.base_dataset.gc.collect', lambda: 0)


@pytest.fixture(scope='session')
def miniatures(tmp_path_factory):
    return write_all(tmp_path_factory.mktemp('miniatures'))


@pytest.fixture
def data_root(miniatures, monkeypatch):
    """The miniature trees as $MMDA_DATA. They are shared: a test that writes makes its own."""
    monkeypatch.setenv('MMDA_DATA', str(miniatures))
    return miniatures


@pytest.fixture
def logged(monkeypatch):
    """The lines that the datasets log."""
    lines = []
    for module in ('single_domain', 'dual_domain'):
        monkeypatch.setattr(f'mmda.datasets.{module}.print_log', lambda x, **_: lines.append(x))
    return lines
