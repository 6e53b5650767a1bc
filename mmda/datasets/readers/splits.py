"""Choosing among the named parts of a data set."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from mmda.datasets.readers.description import Options
from mmda.errors import UserError

SPLITS = ('train', 'val', 'test', 'trainval')
_SYNONYMS = dict(training='train', valid='val', validation='val', testing='test')
_FILLER = re.compile(
    r'(jpeg)?images?|imgs?|labels?|ann(otation)?s?|instances|coco|data(set)?|set|split|list|obj'
)


class Part(NamedTuple):
    """A label file, a list or a folder, under the name by which it can be asked for."""

    name: str
    path: Path


def words(name: str) -> list[str]:
    """The words and numbers that tell one part from another, with one spelling of each split."""
    found = re.findall(r'[^\W\d_]+|\d+', name.lower())
    return [_SYNONYMS.get(word, word) for word in found if not _FILLER.fullmatch(word)]


def split_of(name: str) -> str | None:
    """'val' for ``valid``, ``instances_val2017`` or ``fog_val``."""
    found = [word for word in words(name) if word in SPLITS]
    return 'trainval' if found == ['train', 'val'] else found[-1] if found else None


def is_plain(name: str) -> bool:
    """Whether a name says nothing but its split, unlike ``fog_val`` or ``test_track``."""
    return ''.join(word for word in words(name) if not word.isdecimal()) in SPLITS


def telling_name(names: Iterable[str]) -> str | None:
    """Of the names along a path, the last that is a split's."""
    named = [name for name in names if split_of(name)]
    return max(reversed(named), key=is_plain, default=None)


def pick_split(
    parts: list[Part],
    options: Options,
    default: str | None,
    where: Path,
    has_own_images: Callable[[Part], bool] | None = None,
) -> list[Part]:
    """The parts of the split that `options` name, else of `default`; none if there is no division.

    Args:
        default: None stands for every split.
        has_own_images: Whether a part with no split's name adds images to the others. Not given
            for lists, which are only ever read by name.
    """
    asked = (options.split or '').casefold()
    if asked == 'all':
        return parts
    wanted = _SYNONYMS.get(asked, asked) or default
    named = [part for part in parts if part.name.casefold() == asked]
    if wanted not in SPLITS:
        named = named or [part for part in parts if part.path.stem.casefold() == asked]
    if asked and named:
        return named

    def ask(cause: str) -> UserError:
        names = (*(part.name for part in parts), 'all')
        choices = dict.fromkeys(options.spell('split', name) for name in names)
        return UserError(f'{where}: {cause}. Name the part to read: {" or ".join(choices)}.')

    def one_name(split: str) -> list[Part]:
        found = [part for part in by_split[split] if is_plain(part.name)] or by_split[split]
        if len({part.name for part in found}) > 1:
            raise ask(f'several parts could be the {split} split')
        return found

    by_split = _by_split(parts)
    unnamed = by_split.pop('', [])
    if wanted and wanted not in SPLITS:
        raise ask(f'has no {options.split!r} split')
    files = [part.path.parent for part in unnamed if part.path.suffix.lower() == '.json']
    if wanted and wanted not in by_split and len(set(files)) < len(files):
        raise ask(f'nothing says which of its label files is the {wanted} split')
    if not by_split:
        return []
    if 'trainval' in by_split and 'train' not in by_split:
        by_split['train'] = by_split['trainval']
    if not wanted:
        present = [split for split in ('train', 'val', 'test') if split in by_split]
        if has_own_images is None:
            return [part for split in present for part in one_name(split)]
        others = filter(has_own_images, unnamed) if 'train' in by_split else unnamed
        return [*(part for split in present for part in by_split[split]), *others]
    if wanted in by_split:
        if wanted == 'train' and has_own_images and any(map(has_own_images, unnamed)):
            raise ask('some of it belongs to no split')
        return one_name(wanted)
    if len({part.name for part in parts}) == 1:
        return []
    if wanted == 'train' and has_own_images and unnamed and all(map(has_own_images, unnamed)):
        return unnamed
    raise ask(f'has no {wanted!r} split')


def _by_split(parts: list[Part]) -> dict[str, list[Part]]:
    """The splits' are common words too: ``test_track`` is a split only beside another."""
    is_divided = len({split_of(part.name) for part in parts} - {None}) > 1
    by_split = defaultdict(list)
    for part in parts:
        split = split_of(part.name) or ''
        is_split = is_divided or is_plain(part.name) or words(part.name)[-1:] == ['val']
        by_split[split if is_split else ''].append(part)
    return dict(by_split)
