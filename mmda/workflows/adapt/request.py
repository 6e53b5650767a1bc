"""The arguments of a run of ``adapt``."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mmda.datasets import DataArgument
from mmda.errors import UserError
from mmda.workflows.tiling import validate_sizes

DATA_FIELDS = ('source', 'target', 'labelled', 'source_val')


@dataclass(frozen=True)
class Request:
    """The arguments that training depends on, which ``--val`` is not. Paths are absolute."""

    source: DataArgument | None
    target: DataArgument
    labelled: DataArgument | None = None
    source_val: DataArgument | None = None
    config: str | None = None
    checkpoint: str | None = None
    classes: tuple[str, ...] = ()
    rename: tuple[tuple[str, str], ...] = ()
    method: str = 'best'
    vit: str | None = None
    iters: int | None = None
    seed: int = 0
    amp: bool = False
    size: int | None = None
    tile_size: int | None = None

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> 'Request':
        """Build the request that ``as_settings`` stored, with the fields ``overrides`` replaced."""
        fields: dict[str, Any] = {'source': None, **settings}
        for name in DATA_FIELDS:
            if fields.get(name):
                fields[name] = DataArgument.from_setting(fields[name], to_flag(name))
        fields |= overrides
        if not fields.get('target'):
            raise UserError('Give --target, or --resume with the --work-dir of an earlier run.')
        return cls(**fields)

    def as_settings(self) -> dict:
        return {
            key: value.as_setting() if isinstance(value, DataArgument) else value
            for key, value in vars(self).items()
        }

    def validate(self, has_val: bool) -> None:
        """Raise UserError for arguments that are out of range, or that contradict each other."""
        if not (self.source or self.checkpoint):
            raise UserError('Give --source, --checkpoint, or both: one must tell what to detect.')
        if self.classes and not (self.source or self.labelled or has_val):
            raise UserError('--classes picks from labels, and none are given. Omit it.')
        min_iters = 1 if self.checkpoint else 2
        if self.iters is not None and self.iters < min_iters:
            raise UserError(f'--iters {self.iters}: too few. Use {min_iters} or more.')
        validate_sizes(self.size, self.tile_size)
        if not 0 <= self.seed < 2**32:
            raise UserError(f'--seed {self.seed}: use an integer from 0 to 2**32 - 1.')


def to_flag(field_name: str) -> str:
    return f'--{field_name.replace("_", "-")}'
