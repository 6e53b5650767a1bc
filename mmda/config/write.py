"""Writes settings as a config file that a person can read and edit.

MMEngine's ``pretty_text`` sorts the keys, gives each number of a list a line, and lets a string
such as a class name be taken for a template.
"""

import keyword
import math
import re
import unicodedata
from typing import Any

from mmda.config.plain import plain_values

WIDTH, INDENT = 100, '    '


def _scalar(value: Any) -> str:
    if isinstance(value, float) and math.isinf(value):
        return '1e999' if value > 0 else '-1e999'
    # MMEngine fills in {{...}} before it parses a file, even inside a string.
    return re.sub(r'\{(?=\{)', r'\\x7b', repr(value))


def _is_name(key: Any) -> bool:
    """Whether ``key`` can be a keyword argument. Python normalises those by NFKC."""
    if not isinstance(key, str) or not unicodedata.is_normalized('NFKC', key):
        return False
    return key.isidentifier() and not keyword.iskeyword(key) and key != '__debug__'


def _written(head: str, value: Any, margin: str | None) -> str:
    """``head`` and ``value``, on one line if that fits after ``margin`` or there is no margin."""
    if isinstance(value, dict) and all(map(_is_name, value)):
        opening, closing, items = 'dict(', ')', [(f'{k}=', v) for k, v in value.items()]
    elif isinstance(value, dict):
        opening, closing, items = '{', '}', [(f'{_scalar(k)}: ', v) for k, v in value.items()]
    elif isinstance(value, list | tuple):
        opening, closing = ('[', ']') if isinstance(value, list) else ('(', ')')
        items = [('', item) for item in value]
    else:
        return head + _scalar(value)
    lone_comma = ',' * (isinstance(value, tuple) and len(value) == 1)
    inside = ', '.join(_written(*item, None) for item in items)
    line = f'{head}{opening}{inside}{lone_comma}{closing}'
    if margin is None or len(margin + line) < WIDTH:
        return line
    inner = margin + INDENT
    lines = ''.join(f'{inner}{_written(*item, inner)},\n' for item in items)
    return f'{head}{opening}\n{lines}{margin}{closing}'


def config_text(settings: dict[str, Any]) -> str:
    """A config file that reads back as ``settings``, whatever their strings hold."""
    return ''.join(
        _written(f'{key} = ', value, '') + '\n' for key, value in plain_values(settings).items()
    )
