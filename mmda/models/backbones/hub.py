"""Pretrained weights by name from Hugging Face, or from a local safetensors file."""

import os
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from mmengine.runner import CheckpointLoader
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from mmda.errors import UserError

# The commits of the default weights, so that an upstream change cannot alter results.
PINNED_REVISIONS = {
    'timm/resnet18.tv_in1k': 'bbd144b3e5565108aad885f145491d11bc6ce807',
    'timm/resnet50.tv_in1k': '78f3ecfdb38e06d9b8397f662e7ab8fee96026fa',
    'timm/vgg16.tv_in1k': 'b8d8aa2dd860af9233c8c67385a8097fd6c35d3f',
    'timm/vit_small_patch14_reg4_dinov2.lvd142m': 'c04b5193082a8d5b0c4856c7937384a48136c5de',
    'timm/vit_base_patch14_reg4_dinov2.lvd142m': '3b06466a5548c52b8b98822e1390987695fcbf82',
}


def download_hub_file(model_id: str, filename: str, advice: str) -> Path:
    """Return the cached file of ``model_id``, a ``repository[@revision]``, downloading it once.

    Raises:
        UserError: If the download fails. The message ends in ``advice``.
    """
    repository, _, requested_revision = model_id.partition('@')
    revision = requested_revision or PINNED_REVISIONS.get(repository)
    try:
        cached_path = try_to_load_from_cache(repository, filename, revision=revision)
        if isinstance(cached_path, str):
            return Path(cached_path)
        return Path(hf_hub_download(repository, filename, revision=revision))
    except Exception as error:  # The hub's HTTP client has its own exception types.
        raise UserError(
            f'{model_id}: {filename} cannot be fetched from Hugging Face ({type(error).__name__}).'
            f'\nCheck the name and the network, and repeat the command. {advice}'
        ) from error


@CheckpointLoader.register_scheme(prefixes=r'.*\.safetensors$')
def load_safetensors(filename: str, map_location: Any = None) -> dict[str, Tensor]:
    try:
        return load_file(filename)
    except OSError as error:
        raise UserError(f"{filename}: cannot be read. Correct the config's init_cfg.") from error
    except SafetensorError as error:
        raise UserError(
            f'{filename} is cut short or damaged ({error}). Delete it, and fetch it again.'
        ) from error


@CheckpointLoader.register_scheme(prefixes='hf://')
def load_from_hub(filename: str, map_location: Any = None) -> dict[str, Tensor]:
    """Load the weights that a name such as ``hf://timm/resnet18.tv_in1k`` refers to."""
    advice = "Or put the path of a copy in the config's init_cfg."
    path = download_hub_file(filename.removeprefix('hf://'), 'model.safetensors', advice)
    # In the cache, path is only a link: deleting it would leave the damaged file.
    return load_safetensors(os.path.realpath(path))
