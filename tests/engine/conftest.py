import pytest

from tests.miniatures import write_streets


@pytest.fixture(scope='session')
def streets(tmp_path_factory):
    """A data root that holds the miniature streets."""
    return write_streets(tmp_path_factory.mktemp('data')).parent
