"""Choosing and merging classes, always by name."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from mmda.datasets.records import ImageSet, Problem
from mmda.errors import UserError


def select_classes(
    data: ImageSet,
    classes: Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
) -> ImageSet:
    """Rename, then keep `classes` in the order given (by default, all).

    A name that the data lacks is an error if it looks like a slip for one that would go unused.
    Otherwise it is only reported: a small set may well lack a class.
    """
    if isinstance(classes, str):
        classes = (classes,)
    path, rename = (
        ' and '.join(data.paths),
        _match_spellings(data.classes, classes or (), rename or {}),
    )
    present = tuple(dict.fromkeys(rename.get(name, name) for name in data.classes))
    wanted = tuple(classes) if classes else present
    if len(set(wanted)) < len(wanted):
        raise UserError(f'{path}: the classes {wanted} name one class twice. List each once.')
    unused = [name for name in present if name not in wanted]
    problems = list(data.problems)
    unmentioned = set(data.classes) - {*rename, *(classes or ())}
    for names, known, spare in ((rename, data.classes, unmentioned), (wanted, present, unused)):
        for name in names:
            if name in known:
                continue
            lacks = f'{path}: has no class {name!r}.'
            if nearest := _nearest(name, spare):
                raise UserError(f'{lacks} Did you mean {nearest!r}? Correct or rename the class.')
            problems.append(Problem('absent class', f'{lacks} It has {", ".join(known)}.'))
    if present and len(unused) == len(present):
        raise UserError(
            f'{path}: has none of the classes {", ".join(wanted)}; it has {", ".join(present)}. '
            'Choose from those, or rename them.'
        )

    dropped: Counter[str] = Counter()
    images = []
    for image in data.images:
        boxes = []
        for box in image.boxes:
            if box.name is not None and box.name in rename:
                box = box._replace(name=rename[box.name])
            if box.name is None or box.name in wanted:
                boxes.append(box)
            else:
                dropped[box.name] += 1
        images.append(image._replace(boxes=tuple(boxes)))
    if dropped:
        counts = ', '.join(f'{name} ({count:,})' for name, count in dropped.most_common())
        problems.append(Problem('class not chosen', f'{path}: boxes left out: {counts}.'))
    return replace(data, classes=wanted, images=images, problems=problems)


def normalize_class_name(name: str) -> str:
    """Return one encoding of accents and spaces, so that names which look alike are one class."""
    return unicodedata.normalize('NFC', name).replace('\N{NO-BREAK SPACE}', ' ')


def adopt_spellings(data: ImageSet, classes: Sequence[str]) -> ImageSet:
    """Return ``data`` with the spelling of ``classes`` for names that differ only in encoding."""
    spellings = {normalize_class_name(name): name for name in classes}
    names = [spellings.get(normalize_class_name(name), name) for name in data.classes]
    return select_classes(data, list(dict.fromkeys(names)))


def _match_spellings(
    data_classes: Sequence[str], classes: Sequence[str], rename: Mapping[str, str]
) -> dict[str, str]:
    """Return ``rename`` with keys spelt as in ``data_classes``, and values as in ``classes``."""
    data_spellings = {normalize_class_name(name): name for name in data_classes}
    spellings = data_spellings | {normalize_class_name(name): name for name in classes}
    matched = {
        name: spellings[normalized]
        for normalized, name in data_spellings.items()
        if name != spellings[normalized]
    }
    for old, new in rename.items():
        old = data_spellings.get(normalize_class_name(old), old)
        matched[old] = spellings.get(normalize_class_name(new), new)
    return matched


def _nearest(name: str, candidates: Iterable[str]) -> str | None:
    folded = {candidate.casefold(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.65)
    return folded[matches[0]] if matches else None
