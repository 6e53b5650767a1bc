"""Write the shipped configs/ and tools/ into a folder, for work outside a checkout."""

import argparse
import shutil
from pathlib import Path

from mmda.config import shipped_root
from mmda.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('dir', nargs='?', type=Path, default=Path(), help='default: here')


def run(args: argparse.Namespace) -> None:
    root = shipped_root()
    written = 0
    for source in sorted([*root.glob('configs/**/*.*'), *root.glob('tools/*.*')]):
        if source.suffix == '.pyc':
            continue
        copy = args.dir / source.relative_to(root)
        try:
            if copy.exists():
                if copy.read_bytes() != source.read_bytes():
                    print(f'Kept your {copy}, which differs from the shipped file')
                continue
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
            if copy.suffix == '.sh':
                copy.chmod(0o755)
        except OSError as error:
            raise UserError(f'{copy}: {error.strerror}. Choose another folder.') from error
        written += 1
    print(f'Wrote {written} files into {args.dir / "configs"} and {args.dir / "tools"}')
