"""Reports a mistake in a config as a UserError."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from mmda.errors import UserError


@contextmanager
def report_config_errors(config: object) -> Iterator[None]:
    """Report an unknown type, argument or file, met while building a config's parts, as its own."""
    try:
        yield
    except (KeyError, TypeError, FileNotFoundError) as error:
        frames = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
        is_mistake = (
            frames[-1] == 'build_from_cfg'
            or isinstance(error, FileNotFoundError)
            or 'unexpected keyword argument' in str(error)
        )
        if not (is_mistake and 'build_from_cfg' in frames):
            raise
        cause = str(error.args[0] if isinstance(error, KeyError) else error).split('. Please')[0]
        raise UserError(
            f'{config}: {cause}.\nCorrect that setting. A class of your own also '
            'needs its module in custom_imports.'
        ) from error
