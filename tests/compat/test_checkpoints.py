import functools
import http.server
import os
import threading

import numpy as np
import pytest
import torch
from mmengine import ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader

from mmda.compat import read_checkpoint
from mmda.errors import UserError


class Calls:
    def __init__(self, function, *arguments):
        self.call = (function, arguments)

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize('zipped', [True, False], ids=['zip', 'before torch 1.6'])
def test_what_mmengine_saves_is_read(tmp_path, zipped):
    contents = dict(
        weight=torch.ones(2, dtype=torch.bfloat16),
        history=HistoryBuffer([1.0, 3.0], [1, 1]),
        score=np.float64(0.5),
        settings=ConfigDict(milestones={8, 11}),
    )
    torch.save(contents, tmp_path / 'stock.pth', _use_new_zipfile_serialization=zipped)
    read = read_checkpoint(tmp_path / 'stock.pth')
    assert torch.equal(read['weight'], contents['weight'])
    assert (read['history'].mean(), read['score']) == (2, 0.5)
    assert read['settings'].milestones == {8, 11}


@pytest.mark.parametrize('zipped', [True, False])
@pytest.mark.parametrize('read', [read_checkpoint, CheckpointLoader.load_checkpoint])
def test_code_in_a_file_is_refused_and_not_run(tmp_path, read, zipped):
    contents = dict(meta=Calls(os.mkdir, str(tmp_path / 'ran')))
    torch.save(contents, tmp_path / 'theirs.pth', _use_new_zipfile_serialization=zipped)
    with pytest.raises(UserError, match=r'theirs.pth: .* holds code \(\w+.mkdir\)'):
        read(str(tmp_path / 'theirs.pth'))
    assert not (tmp_path / 'ran').exists()


def test_allowed_classes_lead_nowhere_else(tmp_path):
    torch.save(Calls(getattr, HistoryBuffer, '__init__'), tmp_path / 'theirs.pth')
    with pytest.raises(UserError, match='holds code'):
        read_checkpoint(tmp_path / 'theirs.pth')


@pytest.mark.filterwarnings('ignore:.*torch.jit')
def test_torchscript_is_refused(tmp_path):
    torch.jit.trace(torch.nn.ReLU(), torch.ones(1)).save(str(tmp_path / 'program.pth'))
    with pytest.raises(UserError, match='TorchScript'):
        read_checkpoint(tmp_path / 'program.pth')


def test_torchs_own_safe_mode_is_left_as_strict(tmp_path):
    torch.save(HistoryBuffer(), tmp_path / 'history.pth')
    read_checkpoint(tmp_path / 'history.pth')
    with pytest.raises(Exception, match='HistoryBuffer'):
        torch.load(tmp_path / 'history.pth', weights_only=True)


@pytest.mark.parametrize('kept', [0, 100, -30])
def test_file_cut_short_is_named(tmp_path, kept):
    torch.save(torch.ones(100), tmp_path / 'cut.pth')
    (tmp_path / 'cut.pth').write_bytes((tmp_path / 'cut.pth').read_bytes()[:kept])
    with pytest.raises(UserError, match='cut.pth: not a readable checkpoint'):
        read_checkpoint(tmp_path / 'cut.pth')


def test_address_is_downloaded_once(tmp_path, monkeypatch):
    monkeypatch.setenv('TORCH_HOME', str(tmp_path / 'torch'))
    monkeypatch.setenv('no_proxy', '127.0.0.1')
    torch.save(torch.ones(1), tmp_path / 'model.pth')
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(('127.0.0.1', 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f'http://127.0.0.1:{server.server_port}'
        assert read_checkpoint(f'{address}/model.pth') == 1
        with pytest.raises(UserError, match='absent.pth: cannot be downloaded'):
            read_checkpoint(f'{address}/absent.pth')
        server.shutdown()
    assert read_checkpoint(f'{address}/model.pth') == 1


@pytest.mark.parametrize('load', [read_checkpoint, CheckpointLoader.load_checkpoint])
def test_cut_download_is_named(tmp_path, monkeypatch, load):
    monkeypatch.setenv('TORCH_HOME', str(tmp_path / 'torch'))
    monkeypatch.setenv('no_proxy', '127.0.0.1')
    torch.save(torch.ones(100), file := tmp_path / 'model.pth')
    whole = file.read_bytes()
    file.write_bytes(whole[:500])
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(('127.0.0.1', 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f'http://127.0.0.1:{server.server_port}/model.pth'
        with pytest.raises(UserError, match=address):
            load(address)
        file.write_bytes(whole)
        assert read_checkpoint(address).sum() == 100
        server.shutdown()


def test_damaged_safetensors_are_named(tmp_path):
    (tmp_path / 'cut.safetensors').write_bytes(b'\x10' * 20)
    with pytest.raises(UserError, match='cut.safetensors is cut short'):
        CheckpointLoader.load_checkpoint(str(tmp_path / 'cut.safetensors'))
