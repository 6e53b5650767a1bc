import pytest
import torch

from mmda.engine import describe_device


@pytest.mark.parametrize(('visible', 'remarks'), [('0', True), ('-1', False)])
def test_gpu_that_torch_cannot_use_is_named_unless_it_is_hidden(monkeypatch, visible, remarks):
    monkeypatch.setattr(torch.cuda, 'is_available', lambda: False)
    monkeypatch.setattr('shutil.which', lambda name: f'/usr/bin/{name}')
    monkeypatch.setenv('CUDA_VISIBLE_DEVICES', visible)
    assert ('cannot use the GPU' in describe_device()) == remarks
