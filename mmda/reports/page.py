"""One HTML file that needs nothing beside it."""

import base64
import io
import os
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

import numpy as np
from PIL import Image

from mmda.deploy.visualization import colour_of
from mmda.errors import UserError
from mmda.reports.curves import chart, read_curves
from mmda.utils.atomic import open_atomic

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2330; background: #fff;
  max-width: 1180px; margin: 2em auto; padding: 0 1em; }
h1, h2, p, figcaption { overflow-wrap: anywhere; }
h2 { margin-top: 1.6em; border-bottom: 1px solid #d5d9e0; }
.table { overflow-x: auto; margin: 1em 0; }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: .3em .6em; text-align: right; border-bottom: 1px solid #e3e6eb;
  white-space: nowrap; }
th { background: #f2f4f7; }
th:first-child, td:first-child { text-align: left; }
figure { display: inline-block; vertical-align: bottom; max-width: 100%; margin: 1.2em 1em 0 0; }
figcaption { font-size: 13px; font-weight: 600; width: 0; min-width: 100%; }
img { display: block; max-width: 100%; min-width: 160px; }
.key { display: inline-block; margin-right: 1.2em; padding-left: .4em; border-left: 1em solid; }
"""


def short_names(folders: Sequence[Path]) -> list[str]:
    """Each folder's path below what they all share; its own name at least."""
    paths = [Path(os.path.abspath(folder)) for folder in folders]
    shared = os.path.commonpath([path.parent for path in paths]) if paths else ''
    return [path.relative_to(shared).as_posix() for path in paths]


def check_replaceable(path: Path, title: str) -> None:
    """Refuse a file that is anything but an earlier page with this title."""
    if path.exists() and not path.is_file():
        raise UserError(f'{path} is not a regular file. Choose another path for the page.')
    if path.is_file():
        with path.open('rb') as file:
            if f'<title>{title}</title>'.encode() not in file.read(1000):
                raise UserError(
                    f'{path} is not an earlier page of this command, and is never overwritten. '
                    'Move it, or write elsewhere.'
                )


class Page:
    """Parts appear in the order they are added. Every string is shown as text, never as markup."""

    def __init__(self, title: str) -> None:
        self._title = escape(title)
        self._parts: list[str] = []

    def heading(self, text: str) -> None:
        self._parts.append(f'<h2>{escape(text)}</h2>')

    def paragraph(self, text: str) -> None:
        self._parts.append(f'<p>{escape(text)}</p>')

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        def line(tag: str, cells: Sequence[str]) -> str:
            return f'<tr>{"".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells)}</tr>'

        lines = '\n'.join([line('th', header), *(line('td', row) for row in rows)])
        self._parts.append(f'<div class="table"><table>{lines}</table></div>')

    def picture(self, rgb: np.ndarray, caption: str) -> None:
        """``rgb`` is [H, W, 3], uint8. Pictures that fit stand side by side."""
        file = io.BytesIO()
        Image.fromarray(rgb).save(file, 'JPEG', quality=88, subsampling=0)
        self._figure(file, 'jpeg', caption)

    def curves(self, work_dirs: Sequence[Path], only: Mapping[str, str] | None = None) -> None:
        """A chart over iterations for each logged value, with a line for each run that has it.

        ``only`` names the values to chart, in order, each with a sentence that explains it.
        """
        runs = {
            label: curves
            for label, work_dir in zip(short_names(work_dirs), work_dirs, strict=True)
            if (curves := read_curves(Path(work_dir)))
        }
        colours = {label: colour_of(index) for index, label in enumerate(runs)}
        keys = ''.join(
            f'<span class="key" style="border-color:{colour}">{escape(label)}</span>'
            for label, colour in colours.items()
        )
        self._parts.append(f'<p>{keys or "No curves were logged."}</p><div>')
        names = {name for curves in runs.values() for name in curves}
        ordered = sorted(names, key=lambda n: (n != 'target/AP50', n[:4] != 'loss', n))
        for name in filter(names.__contains__, only or ordered):
            file = io.BytesIO()
            lines = [(colours[label], run[name]) for label, run in runs.items() if name in run]
            chart(lines).savefig(file, format='svg')
            self._figure(file, 'svg+xml', f'{name}: {only[name]}' if only else name)
        self._parts.append('</div>')

    def _figure(self, file: io.BytesIO, kind: str, caption: str) -> None:
        data, text = base64.b64encode(file.getvalue()).decode(), escape(caption)
        image = f'<img alt="{text}" src="data:image/{kind};base64,{data}">'
        self._parts.append(f'<figure><figcaption>{text}</figcaption>{image}</figure>')

    def save(self, path: str | Path) -> None:
        lines = [
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
            '<meta name="generator" content="mmda">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            f'<title>{self._title}</title><style>{_STYLE}</style></head>',
            f'<body><h1>{self._title}</h1>',
            *self._parts,
            '</body></html>\n',
        ]
        with open_atomic(Path(path)) as file:
            # A file name that is not valid UTF-8 must not cost the page.
            file.write('\n'.join(lines).encode(errors='replace'))
