import json
import shutil

import numpy as np
import pytest
from huggingface_hub import constants

from mmda.errors import UserError
from mmda.models.backbones import FrozenViT, hub
from mmda.pseudo_labeling.feature_cache import LoadViTFeatures
from mmda.pseudo_labeling.vit import DEFAULT_VITS, fetch_vit, load_vit
from tests.miniatures import write_image
from tests.tiny import tiny_vit


def load_features(vit, image):
    return LoadViTFeatures(str(vit), (128, 64))(dict(img_path=str(image)))['img']


def test_feature_cache_is_keyed_by_image_contents_and_vit_config(tmp_path, monkeypatch):
    vit, image = shutil.copytree(tiny_vit(), tmp_path / 'vit'), tmp_path / 'a.png'
    write_image(image, seed=101)
    original = load_features(vit, image)
    with monkeypatch.context() as patch:
        patch.setattr(FrozenViT, 'forward', None)
        moved = shutil.copy(image, tmp_path / 'b.png')
        np.testing.assert_array_equal(load_features(tiny_vit(), moved), original)

    description = json.loads((vit / 'config.json').read_text())
    description['pretrained_cfg']['std'] = [0.1, 0.3, 0.2]
    (vit / 'config.json').write_text(json.dumps(description))
    assert not np.array_equal(load_features(vit, image), original)
    write_image(image, seed=102)
    assert not np.array_equal(load_features(tiny_vit(), image), original)


def test_default_vits_are_requested_at_a_pinned_revision(monkeypatch, tmp_path):
    revisions = []
    monkeypatch.setattr(constants, 'HF_HUB_CACHE', str(tmp_path))
    monkeypatch.setattr(
        hub, 'hf_hub_download', lambda *_, revision: revisions.append(revision) or tmp_path / 'a'
    )
    for name in DEFAULT_VITS.values():
        fetch_vit(name)
    assert [len(revision) for revision in revisions] == [40] * 4


def test_cached_vit_loads_without_a_request(monkeypatch, tmp_path):
    repository = tmp_path / 'models--timm--mine'
    shutil.copytree(tiny_vit(), repository / 'snapshots' / ('a' * 40))
    (repository / 'refs').mkdir()
    (repository / 'refs/main').write_text('a' * 40)
    monkeypatch.setattr(constants, 'HF_HUB_CACHE', str(tmp_path))
    monkeypatch.setattr(hub, 'hf_hub_download', None)
    assert load_vit('mine').backbone['architecture'] == 'vit_tiny_patch16_224'


def test_interrupted_download_raises_a_user_error(monkeypatch):
    def interrupt_download(*_, **__):
        raise RuntimeError('peer closed connection')

    monkeypatch.setattr(hub, 'hf_hub_download', interrupt_download)
    with pytest.raises(UserError, match='(?s)cannot be fetched.*--vit none'):
        load_vit('timm/not_in_the_cache')


@pytest.mark.parametrize('name', ['model.safetensors', 'config.json'])
def test_truncated_vit_file_raises_a_user_error(tmp_path, name):
    vit = shutil.copytree(tiny_vit(), tmp_path / 'vit')
    (vit / name).write_bytes((vit / name).read_bytes()[:100])
    with pytest.raises(UserError, match='truncated'):
        load_vit(str(vit))
