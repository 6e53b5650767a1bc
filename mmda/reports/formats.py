"""A table's cells as plain text, Markdown, LaTeX or CSV. In each, a name stays text."""

import csv
import io
import re
from collections.abc import Sequence

Line = Sequence[str]
_LATEX = {
    **{character: f'\\{character}' for character in '#$%&_{}'},
    '\\': r'\textbackslash{}',
    '~': r'\textasciitilde{}',
    '^': r'\textasciicircum{}',
    '<': r'\textless{}',
    '>': r'\textgreater{}',
    '|': r'\textbar{}',
    # At the start of a line, these would be read as part of the \\ before them.
    '[': '{[}',
    '*': '{*}',
    '±': r'$\pm$',
    '–': '--',
}


def plain_table(header: Line, lines: Sequence[Line]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(header, *lines, strict=True))
    return '\n'.join(
        '  '.join([name.ljust(first), *map(str.rjust, cells, widths)])
        for name, *cells in (header, *lines)
    )


def _markdown(text: str) -> str:
    """An underscore inside a word is safe already."""
    return re.sub(r'[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])', r'\\\g<0>', ' '.join(text.split()))


def markdown_table(title: str, caption: str, header: Line, lines: Sequence[Line]) -> str:
    head, *body = ('| ' + ' | '.join(map(_markdown, line)) + ' |' for line in (header, *lines))
    rule = '|---|' + '---:|' * (len(header) - 1)
    return '\n'.join([f'### {_markdown(title)}\n\n{_markdown(caption)}\n', head, rule, *body])


def _latex(text: str) -> str:
    return ' '.join(text.split()).translate(str.maketrans(_LATEX))


def latex_table(title: str, caption: str, header: Line, lines: Sequence[Line]) -> str:
    """With the rules of the package booktabs."""
    head, *body = (' & '.join(map(_latex, line)) + r' \\' for line in (header, *lines))
    return '\n'.join(
        [
            r'\begin{table}',
            r'\centering',
            rf'\caption{{{_latex(title)}: {_latex(caption)}}}',
            rf'\begin{{tabular}}{{l{"r" * (len(header) - 1)}}}',
            *(r'\toprule', head, r'\midrule', *body, r'\bottomrule'),
            r'\end{tabular}',
            r'\end{table}',
        ]
    )


def _no_formula(value: object) -> object:
    """A spreadsheet runs a cell that starts with one of these."""
    is_formula = isinstance(value, str) and value.startswith(('=', '+', '-', '@', '\t', '\r'))
    return f"'{value}" if is_formula else value


def csv_table(records: Sequence[dict]) -> str:
    """A column for each key of any record."""
    keys, text = list(dict.fromkeys(key for record in records for key in record)), io.StringIO()
    lines = [keys, *([record.get(key) for key in keys] for record in records)]
    csv.writer(text, lineterminator='\n').writerows(map(_no_formula, line) for line in lines)
    return text.getvalue().removesuffix('\n')
