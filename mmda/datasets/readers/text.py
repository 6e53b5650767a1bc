"""Text files: label rows, lists, JSON and YAML."""

import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from mmda.datasets.images import IMAGE_SUFFIXES
from mmda.errors import UserError

_FIRST_IMAGE = re.compile(rf'(.+?({"|".join(map(re.escape, IMAGE_SUFFIXES))}))\s', re.IGNORECASE)

File = Path | zipfile.Path


def to_file(file: str | File) -> File:
    return Path(file) if isinstance(file, str) else file


def read_lines(file: str | File) -> list[tuple[int, str]]:
    """The lines that are not blank, each with its number."""
    try:
        text = to_file(file).read_text(encoding='utf-8-sig')
    except OSError as error:
        raise UserError(f'{file}: cannot be read ({error.strerror}).') from None
    except UnicodeDecodeError:
        raise UserError(f'{file}: is not UTF-8 text. Save it as UTF-8.') from None
    lines = enumerate(map(str.strip, text.split('\n')), start=1)
    return [(number, line) for number, line in lines if line]


def read_list(file: str | Path) -> list[str]:
    return [listed_name(line) for _, line in read_lines(file)]


def listed_name(line: str) -> str:
    """The image in a line of a list, which some tools follow with its labels."""
    return (match[1] if (match := _FIRST_IMAGE.match(line)) else line).strip('"')


def read_yaml(file: str | Path) -> dict[str, Any]:
    """Every scalar stays a string, so that a class called `no` or `010` keeps its name."""
    try:
        document = yaml.load(Path(file).read_bytes(), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f'{file}: is not valid YAML. Correct it:\n{error}') from None
    return document if isinstance(document, dict) else {}


@contextmanager
def json_document(file: str | File, format: str) -> Iterator[Any]:
    """A file's JSON. What goes wrong while it is taken apart is put down to the file."""
    try:
        document = json.loads(to_file(file).read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(
            f'{file}: is not valid JSON ({error}). Correct it or, if cut short, copy it again.'
        ) from None
    try:
        yield document
    except UserError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f'an entry lacks {error}' if isinstance(error, KeyError) else error
        raise UserError(f'{file}: is not valid {format} ({cause}). Export it again.') from None
