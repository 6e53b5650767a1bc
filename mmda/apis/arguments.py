"""The argument handling that the API's functions share."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mmda.config.errors import report_config_errors
from mmda.datasets import DataArgument
from mmda.datasets.paths import absolute_path
from mmda.engine.global_state import silence_current_logger
from mmda.utils.progress import show_progress

PathLike = str | os.PathLike
# One path, several, or paths with the options that their files leave open.
Data = PathLike | Sequence[PathLike] | DataArgument


def to_data_argument(data: Data) -> DataArgument:
    if isinstance(data, DataArgument):
        return data
    paths = [data] if isinstance(data, str | os.PathLike) else data
    return DataArgument.from_paths(*paths)


def to_class_names(classes: str | Sequence[str]) -> tuple[str, ...]:
    return (classes,) if isinstance(classes, str) else tuple(classes)


def resolve_vit(vit: PathLike) -> str:
    """Return the absolute path of a ViT's directory, and any other name unchanged."""
    return absolute_path(vit) if Path(vit).expanduser().is_dir() else os.fspath(vit)


@contextmanager
def enter_workflow(verbose: bool, config_name: object) -> Iterator[None]:
    """Set the verbosity, and attribute errors in building a model to ``config_name``."""
    with show_progress(verbose), silence_current_logger(), report_config_errors(config_name):
        yield
