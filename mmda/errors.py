"""The one exception that the commands print without a traceback."""

from collections.abc import Collection

OTHER_TRAINERS = (
    'A model of Ultralytics or another trainer cannot be opened. To adapt one, `mmda label` writes '
    'a data set for it to train on.'
)


class UserError(ValueError):
    """A mistake in the user's input; the message names the file, the cause and the fix."""


def first_few(names: Collection[str]) -> str:
    """The first three of ``names``, and how many follow, for a message."""
    more = f' and {len(names) - 3} more' if len(names) > 3 else ''
    return ', '.join(list(names)[:3]) + more
