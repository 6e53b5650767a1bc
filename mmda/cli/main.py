"""Domain-adaptive object detection for MMDetection."""

import argparse
import ast
import errno
import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from mmda import register_all_modules
from mmda.errors import UserError
from mmda.version import __version__

# Modules of this package, each with a docstring (its help), add_arguments(parser) and run(args).
SUBCOMMANDS = [
    'demo',
    'adapt',
    'predict',
    'evaluate',
    'label',
    'export',
    'train',
    'test',
    'init',
    'check',
    'data',
    'report',
    'reproduce',
]
_WITHOUT_TORCH = ('check', 'data')
_STORAGE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
_BROKEN_PIPE_STATUS = 141  # that of a process which SIGPIPE has ended


def build_parser(wanted: Sequence[str] = SUBCOMMANDS) -> argparse.ArgumentParser:
    """Only the `wanted` subcommands get their arguments, since most import torch for them."""
    parser = argparse.ArgumentParser(prog='mmda', description=__doc__)
    parser.add_argument('--version', action='version', version=f'mmda {__version__}')
    subparsers = parser.add_subparsers(metavar='COMMAND', required=True)
    for name in SUBCOMMANDS:
        source = Path(__file__).with_name(f'{name}.py').read_bytes()
        text = ast.get_docstring(ast.parse(source)) or ''
        subparser = subparsers.add_parser(name, help=text.partition('\n')[0], description=text)
        if name in wanted:
            if name not in _WITHOUT_TORCH:
                register_all_modules()
            module = importlib.import_module(f'mmda.cli.{name}')
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    return parser


def _get_message(error: UserError) -> str:
    """The error's own words: a loader worker sends them wrapped in its traceback."""
    return str(error).rpartition(f'{UserError.__module__}.{UserError.__name__}: ')[2].strip()


def _find_storage_error(error: BaseException | None) -> OSError | None:
    """Return the storage failure behind ``error``. torch wraps one in a RuntimeError."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in _STORAGE_ERRNOS:
            return error
        error = error.__cause__ or error.__context__
    return None


def _exit(status: int, message: str | None = None) -> NoReturn:
    """Exit with ``message`` on stderr, even if stdout or stderr can no longer be written."""
    if message:
        with suppress(OSError):
            print(message, file=sys.stderr)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Discard the buffer, or the interpreter's own flush would report it.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)


def _run_command(argv: Sequence[str]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every name fits every terminal's encoding.
        sys.stdout.reconfigure(errors='backslashreplace')
    try:
        args = build_parser(argv[:1]).parse_args(argv)
        args.run(args)
    except SystemExit:  # argparse has printed its help
        print(end='', flush=True)
        raise
    print(end='', flush=True)


def main(argv: Sequence[str] | None = None) -> None:
    """Run a subcommand. A user error or a storage failure ends in a message and exit status 1."""
    # Otherwise logging prints a traceback for each record that it cannot write.
    raises_logging_errors, logging.raiseExceptions = logging.raiseExceptions, False
    try:
        _run_command(sys.argv[1:] if argv is None else argv)
    except UserError as error:
        _exit(1, f'mmda: error: {_get_message(error)}')
    except KeyboardInterrupt:
        _exit(130, 'mmda: interrupted')
    except BrokenPipeError:
        _exit(_BROKEN_PIPE_STATUS)
    except (OSError, RuntimeError) as error:
        if not (cause := _find_storage_error(error)):
            raise
        location = f'{cause.filename}: ' if cause.filename else ''
        advice = 'Check the free disk space and the permissions, then repeat the command.'
        _exit(1, f'mmda: error: {location}{cause.strerror}. {advice}')
    finally:
        logging.raiseExceptions = raises_logging_errors
    distributed = sys.modules.get('torch.distributed')
    if distributed and distributed.is_available() and distributed.is_initialized():
        distributed.destroy_process_group()
