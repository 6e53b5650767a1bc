"""mmda's checkpoint format, and one safe view of any detector checkpoint.

Format 1 is an MMDetection checkpoint of tensors and plain values only:

    state_dict   the evaluated weights; training-only ones under the prefixes ``TRAINING_ONLY``
    optimizer    ``state`` by parameter name, and the fp16 ``loss_scaler``
    meta         ``mmda_format``, ``iter``, ``epoch``, ``seed``, ``cfg`` (text), ``dataset_meta``,
                 ``best``
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.logging import print_log
from torch import Tensor, nn

from mmda.compat import read_checkpoint
from mmda.config.parse import parse_config, parse_settings
from mmda.errors import OTHER_TRAINERS, UserError, first_few
from mmda.models import TRAINING_ONLY

FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint of mmda's or MMDetection's, or a bare state dict."""

    path: str
    contents: dict[str, Any]

    @property
    def meta(self) -> dict[str, Any]:
        return self.contents.get('meta') or {}

    @property
    def state_dict(self) -> dict[str, Tensor]:
        return self.contents['state_dict']

    @property
    def detector_weights(self) -> dict[str, Tensor]:
        """The state dict without its training-only parts: what a stock detector loads."""
        return {k: v for k, v in self.state_dict.items() if not k.startswith(TRAINING_ONLY)}

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The class names in the order of the detector's outputs, where the file has them."""
        described = self.meta.get('dataset_meta') or self.meta
        # A ConcatDataset saves a list, with the metainfo of each of its data sets.
        parts = described if isinstance(described, list) else [described]
        given = [part.get('classes', part.get('CLASSES')) or () for part in parts]
        # ('car') is a string, and not three classes.
        lists = [(names,) if isinstance(names, str) else tuple(names) for names in given]
        longest = max(lists, key=len)
        if other := next((names for names in lists if names != longest[: len(names)]), None):
            raise UserError(
                f'{self.path} was trained on data sets that number their classes differently: '
                f'{longest} and {other}. Train it with one list of classes.'
            )
        return longest or None

    @property
    def is_final(self) -> bool:
        """Whether it is the last checkpoint of a training run of mmda's."""
        if 'mmda_format' not in self.meta:
            return False
        schedule = parse_settings(self.meta['cfg']).get('train_cfg') or {}
        return self.meta.get('iter') == schedule.get('max_iters')

    def config(self) -> Config:
        """The config that it was trained with, read as data and never run."""
        text = self.meta.get('cfg', self.meta.get('config'))
        try:
            if not isinstance(text, str):
                raise ValueError('there is none')
            return parse_config(text)
        except ValueError as error:
            raise UserError(
                f'{self.path}: cannot use the config inside: {error}. Give the config file too.'
                + ('' if isinstance(text, str) else f'\n{OTHER_TRAINERS}')
            ) from error

    def training_settings(self) -> Config:
        """The config of a run that can be resumed, to be compared and never built."""
        if 'mmda_format' in self.meta and 'optimizer' in self.contents:
            with suppress(ValueError):
                return Config(parse_settings(self.meta['cfg']))
        raise UserError(
            f"{self.path} has no training state of mmda's, so it cannot be resumed.\n"
            'To start a new run from its weights, set load_from and leave out --resume.'
        )


def load_checkpoint(path: str | Path) -> Checkpoint:
    """Open a checkpoint on the CPU, without running any code from it."""
    contents = read_checkpoint(path)
    if not (isinstance(contents, dict) and 'state_dict' in contents):
        contents = {'state_dict': contents}
    weights = contents['state_dict']
    if not (isinstance(weights, dict) and any(isinstance(v, Tensor) for v in weights.values())):
        raise UserError(
            f'{path}: holds no weights. Give a checkpoint of MMDetection or mmda.\n{OTHER_TRAINERS}'
        )
    contents['state_dict'] = {key.removeprefix('module.'): v for key, v in weights.items()}
    checkpoint = Checkpoint(str(path), contents)
    if (version := checkpoint.meta.get('mmda_format', FORMAT)) > FORMAT:
        raise UserError(f'{path}: has format {version}, from a newer mmda. Upgrade mmda.')
    return checkpoint


def load_weights(
    model: nn.Module, weights: dict[str, Tensor], origin: str, new_classes: bool = False
) -> None:
    """Load ``weights``, which must hold the whole detector; the training-only parts may be absent.

    With ``new_classes``, head layers of another shape keep their initial values.
    """
    shapes = {k: v.shape for k, v in model.state_dict().items() if isinstance(v, Tensor)}
    misfits = [key for key in weights if key in shapes and weights[key].shape != shapes[key]]
    if wrong := [key for key in misfits if not (new_classes and '_head.' in key)]:
        raise UserError(
            f"{origin} does not fit the config's model: {wrong[0]} has shape "
            f'{tuple(weights[wrong[0]].shape)}, not {tuple(shapes[wrong[0]])}.\n'
            'Use the config that it was trained with, and check num_classes.'
        )
    fitting = {key: value for key, value in weights.items() if key not in misfits}
    result = model.load_state_dict(fitting, strict=False)
    missing = [
        key
        for key in result.missing_keys
        if key not in misfits and not key.startswith(TRAINING_ONLY)
    ]
    if missing:
        raise UserError(
            f"{origin} lacks weights of the config's model: {first_few(missing)}.\nUse the config "
            "that it was trained with. A backbone's own weights go in model.backbone.init_cfg."
        )
    modules = {name.removeprefix('student.') for name, _ in model.named_modules()}
    for key in result.unexpected_keys:
        # A deeper backbone has all the weights of a shallower one, and is another network.
        block = re.match(r'(backbone\..+?)\.\d+(?=\.)', key)
        if block and block[1] in modules and block[0] not in modules:
            raise UserError(f"{origin} has a deeper backbone than the config's model ({block[0]}).")
    if misfits:
        print_log(
            f'{origin} has other classes, so these start afresh: {first_few(misfits)}', 'current'
        )
    if result.unexpected_keys:
        print_log(
            f'The model has no use for {first_few(result.unexpected_keys)} of {origin}', 'current'
        )


def skip_pretrained_weights(model: nn.Module) -> None:
    """Keep ``init_weights`` from fetching what a checkpoint is about to overwrite."""
    for name, module in model.named_modules():
        init_cfg = getattr(module, 'init_cfg', None)
        if isinstance(init_cfg, dict | list) and not name.startswith('adaptation.'):
            steps = [init_cfg] if isinstance(init_cfg, dict) else init_cfg
            kept = [step for step in steps if step['type'] != 'Pretrained']
            if len(kept) < len(steps):
                vars(module)['init_cfg'] = kept or None
