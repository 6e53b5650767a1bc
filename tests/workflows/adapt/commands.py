"""Runs `mmda adapt` on the miniature streets."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torchvision.models import resnet18

from mmda.cli.main import main
from mmda.config import load_config
from mmda.engine import load_checkpoint
from tests.tiny import tiny_vit


def adapt(streets, work_dir, *flags, model=None, source='annotations/day_train.json'):
    """Returns the config that it wrote. Later flags override earlier ones."""
    words = [] if '--target' in flags else ['--target', streets / 'fog_train']
    if source and '--source' not in flags:
        words += ['--source', streets / source]
    if model:
        words += ['--config', model[0], '--checkpoint', model[1]]
    words += ['--work-dir', work_dir, '--iters', 2, '--method', 'mean_teacher']
    main(['adapt', *map(str, [*words, *flags])])
    return load_config(work_dir / 'config.py')


def exported(work_dir):
    return load_checkpoint(work_dir / 'export' / 'model.pth').state_dict


def changed(old, new):
    assert old.keys() == new.keys()
    return {key for key in old if not torch.equal(old[key], new[key])}


def edit_labels(streets, edit, name='day_train'):
    path = streets / 'annotations' / f'{name}.json'
    labels = json.loads(path.read_text())
    edit(labels)
    path.write_text(json.dumps(labels))
    return path


def edit_text(path, old, new):
    assert old in (text := path.read_text())
    path.write_text(text.replace(old, new))


def refusal(capsys, *args, **kwargs):
    with pytest.raises(SystemExit) as stop:
        adapt(*args, **kwargs)
    assert stop.value.code == 1
    return capsys.readouterr().err


def write_video(path, frames):
    video = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*'mp4v'), 25, (128, 64))
    for number in range(frames):
        video.write(np.random.default_rng(number).integers(0, 255, (64, 128, 3), np.uint8))
    video.release()
    return path


def serve_backbone(monkeypatch, folder):
    """Random weights stand in for the downloads of ImageNet's and of the ViT's."""
    torch.manual_seed(0)
    weights = resnet18(zero_init_residual=True).state_dict()
    save_file({k: v for k, v in weights.items() if 'layer4' not in k}, folder / 'r18.safetensors')

    def download(name, file, revision):
        return folder / 'r18.safetensors' if 'resnet18' in name else Path(tiny_vit(), file)

    serve_hub(monkeypatch, download)


def serve_hub(monkeypatch, download):
    """Replace the download from Hugging Face, and hide this machine's cache."""
    monkeypatch.setattr('mmda.models.backbones.hub.try_to_load_from_cache', lambda *_, **__: None)
    monkeypatch.setattr('mmda.models.backbones.hub.hf_hub_download', download)


def edit_pseudo_labels(work_dir):
    document = json.loads((work_dir / 'pseudo_labels.json').read_text())
    labels = [box for box in document['annotations'] if not box['iscrowd']]
    document['annotations'].remove(labels[0])
    for image in document['images'][:2]:
        box = dict(id=1000 + image['id'], image_id=image['id'], category_id=1, bbox=[3, 3, 30, 30])
        document['annotations'].append(box)
    (work_dir / 'pseudo_labels.json').write_text(text := json.dumps(document))
    return text
