"""Loads a pretrained ViT in timm's format, from Hugging Face or from a directory."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from mmda.errors import UserError
from mmda.models.backbones.hub import download_hub_file
from mmda.models.backbones.vit import import_timm
from mmda.utils.hashing import hash_file, hash_value

# ViT-B costs four times as much as ViT-S, which matters only on a CPU.
DEFAULT_VITS = {
    'cpu': 'timm/vit_small_patch14_reg4_dinov2.lvd142m',
    'cuda': 'timm/vit_base_patch14_reg4_dinov2.lvd142m',
}
VIT_FILES = ('config.json', 'model.safetensors')


@dataclass(frozen=True)
class PretrainedViT:
    """A ``FrozenViT``'s config and state dict, and its RGB normalization for pixels in 0 to 255."""

    backbone: dict
    weights: dict[str, Tensor]
    mean: list[float]
    std: list[float]


def fetch_vit(name: str) -> Path:
    """Return the directory with the files of the ViT ``name``, which are downloaded once.

    Args:
        name: A directory, a ``repository[@revision]`` on Hugging Face, or ``'auto'``.
    """
    if name == 'auto':
        name = DEFAULT_VITS['cuda' if torch.cuda.is_available() else 'cpu']
    if (directory := Path(name).expanduser()).is_dir():
        if missing := [file for file in VIT_FILES if not (directory / file).is_file()]:
            raise UserError(f'{name}: has no {missing[0]}. A ViT needs {" and ".join(VIT_FILES)}.')
        return directory
    advice = (
        f"Or copy the ViT's {' and '.join(VIT_FILES)} into a directory, and pass that as --vit (in "
        'a config, labeller.vit). `mmda adapt --vit none` and labeller.vit=None need no ViT.'
    )
    model_id = name if '/' in name else f'timm/{name}'
    return [download_hub_file(model_id, file, advice) for file in VIT_FILES][-1].parent


def hash_vit(name: str) -> str:
    """Return the hash of the files of a ViT's directory, or else of its name."""
    if not Path(name).expanduser().is_dir():
        return hash_value(name)
    return hash_value([hash_file(fetch_vit(name) / file) for file in VIT_FILES])


def load_vit(name: str) -> PretrainedViT:
    """Load the ViT that ``fetch_vit`` finds for ``name``."""
    directory, timm = fetch_vit(name), import_timm()
    try:
        model = timm.create_model(f'local-dir:{directory}', pretrained=True)
        description = json.loads((directory / 'config.json').read_bytes())
        options = {'img_size': model.patch_embed.img_size, **description.get('model_args', {})}
    except Exception as error:  # timm, safetensors and the model's class have their own types.
        raise UserError(
            f'{directory}: cannot be loaded as a ViT of timm ({type(error).__name__}: '
            f'{str(error)[:200]}).\nIf a file is truncated, delete it and fetch it again. '
            f'Otherwise use a ViT such as {DEFAULT_VITS["cpu"]}.'
        ) from error
    model.reset_classifier(0)
    return PretrainedViT(
        backbone=dict(type='FrozenViT', architecture=description['architecture'], options=options),
        weights={f'vit.{key}': value for key, value in model.state_dict().items()},
        mean=[255 * value for value in model.pretrained_cfg['mean']],
        std=[255 * value for value in model.pretrained_cfg['std']],
    )
