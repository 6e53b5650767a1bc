import os

import pytest

from mmda.engine import locked, work_dir
from mmda.errors import UserError
from tests.engine.toy import saved_names, train


def test_only_the_holder_trains_in_a_locked_work_dir(tmp_path, monkeypatch):
    monkeypatch.setattr(work_dir, 'LOCK_WAIT', 0)
    with locked(tmp_path):
        with monkeypatch.context() as stranger:
            stranger.delenv('MMDA_LOCKED_WORK_DIRS')
            with pytest.raises(UserError, match='in use by another run'):
                train(tmp_path)
        assert not saved_names(tmp_path)
        train(tmp_path, {'train_cfg.max_iters': 4})
    assert not os.environ['MMDA_LOCKED_WORK_DIRS']
    assert train(tmp_path, {'resume': 'auto'}).iter == 12
