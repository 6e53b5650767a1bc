"""The listings of the manual's pages."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / 'docs'


def section(page, heading):
    """The text under a second-level heading."""
    sections = re.split(r'^## ', (DOCS / page).read_text(encoding='utf-8'), flags=re.MULTILINE)
    (text,) = (text for text in sections if text.startswith(f'{heading}\n'))
    return text


def listing(page, heading):
    (code,) = re.findall(r'```python\n(.*?)```', section(page, heading), re.DOTALL)
    return code
