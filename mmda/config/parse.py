"""Reads the config text inside a checkpoint as data. ``Config.fromstring`` would run it."""

import ast
import re
from typing import Any

from mmengine import Config

from mmda.config.migration import migrate_stored_config
from mmda.nesting import nested_dicts

# A registry imports and calls any dotted name that it does not know, such as ``os.system``.
_REGISTERED_NAME = re.compile(r'((mmdet|mmcv|mmcls|mmpretrain)\.)?[\w-]+')


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Call(func=ast.Name(id='dict'), args=[mapping], keywords=[]):
            return dict(_value(mapping))
        case ast.Call(func=ast.Name(id='dict'), args=[]) if all(k.arg for k in node.keywords):
            return {keyword.arg: _value(keyword.value) for keyword in node.keywords}
        case ast.Dict():
            return {_value(k): _value(v) for k, v in zip(node.keys, node.values, strict=True)}
        case ast.List():
            return [_value(item) for item in node.elts]
        case ast.Tuple():
            return tuple(_value(item) for item in node.elts)
        case ast.Name(id='inf'):
            return float('inf')
        case ast.UnaryOp(op=ast.USub()):
            return -_value(node.operand)
        case ast.Constant():
            return node.value
    raise ValueError(f'it holds code ({ast.unparse(node)[:60] if node else "**"})')


def _refuse_imports(settings: dict) -> None:
    imports = (settings.get('custom_imports') or {}).get('imports', [])
    for module in [imports] if isinstance(imports, str) else imports:
        if module != 'mmda':
            raise ValueError(f'it imports {module}')
    if '_base_' in settings:
        raise ValueError('it reads other files')
    for part in nested_dicts(settings):
        for key, name in part.items():
            names_a_class = str(key).endswith(('type', 'constructor')) and isinstance(name, str)
            if names_a_class and not _REGISTERED_NAME.fullmatch(name):
                raise ValueError(f'it imports {name}')


def parse_settings(text: str) -> dict[str, Any]:
    """The values that ``text`` assigns. Raises ValueError if it is more than plain values."""
    settings = {}
    try:
        for statement in ast.parse(text).body:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)]):
                    settings[name] = _value(statement.value)
                case _:
                    raise ValueError(f'it holds code ({ast.unparse(statement)[:60]})')
    except (SyntaxError, TypeError) as error:
        raise ValueError(f'it is damaged ({error})') from error
    migrate_stored_config(settings)
    return settings


def parse_config(text: str) -> Config:
    """As ``parse_settings``, and safe to build: it also refuses whatever would import a module."""
    _refuse_imports(settings := parse_settings(text))
    return Config(settings)
