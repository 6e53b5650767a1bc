"""From a path to the descriptions that fit it. No reader searches: that is done here, once."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from mmda.datasets.images import IMAGE_SUFFIXES
from mmda.datasets.paths import is_below, list_files
from mmda.datasets.readers.description import FORMATS, Description, Options
from mmda.datasets.readers.finder import IMAGE_FOLDERS, LABEL_FOLDERS
from mmda.datasets.readers.layout import LABEL_FOLDER, Layout
from mmda.datasets.readers.manifest import MANIFEST_SUFFIXES, read_manifest
from mmda.datasets.readers.splits import Part, is_plain, pick_split, split_of
from mmda.datasets.readers.survey import Survey, format_of, is_names_file
from mmda.datasets.readers.text import read_list
from mmda.errors import UserError


class Resolved(NamedTuple):
    """What to read, and what else is there."""

    descriptions: list[Description]
    unread: list[Path]


class Choice(NamedTuple):
    """One way to read a path, with the arguments that pick it."""

    arguments: str
    resolve: Callable[[], Resolved]


def choices_for(path: Path, options: Options, default: str | None) -> list[Choice]:
    """Every way to read the labels at a path; none if it has no labels."""
    name = path.name.lower()
    if path.is_file() and name.endswith(MANIFEST_SUFFIXES):
        return [Choice('', partial(_from_manifest, path, options, default))]
    if path.is_file() and is_names_file(str(path)):
        path, options = path.parent, replace(options, names=options.names or str(path))
    if path.is_file() and (format := format_of(str(path)) or _by_suffix(name)):
        survey = Survey(root_of(path.parent), options.images)
        layout = Layout(survey, options.format or format, path, options)
        return [Choice('', partial(_from_folders, layout, None))]

    if path.is_file() and name.endswith('.txt'):
        survey = Survey(root_of_list(path), options.images)
        return list(_limited(survey, Part(path.stem, path), options))
    if path.is_file():
        return []
    survey = Survey(root_of(path), options.images)
    return list(_of_folder(survey, path, options, default))


def choices_around(folder: Path, options: Options) -> list[Choice]:
    """For a folder of bare images, such as ``images/val``: the labels that lie beside it."""
    if (root := _above(folder, IMAGE_FOLDERS)) == folder:
        return []
    return list(_limited(Survey(root, options.images), Part(folder.name, folder), options))


def root_of(folder: Path) -> Path:
    """The folder that holds both the labels and the images, given one that holds labels."""
    if folder.name.lower() in LABEL_FOLDERS:
        return folder.parent
    within = (folder, *folder.parents[:2])
    above = next((each.parent for each in within if LABEL_FOLDER.search(each.name)), None)
    return above if above and not list_files(folder, IMAGE_SUFFIXES) else folder


def _above(folder: Path, names: tuple[str, ...]) -> Path:
    within = (folder, *folder.parents[:3])
    return next((each.parent for each in within if each.name.lower() in names), folder)


def root_of_list(file: Path) -> Path:
    """The root around a list, unless its lines lead to images elsewhere."""
    root = root_of(_above(file.parent, ('imagesets',)))
    root = root.parent if root.name.lower() in IMAGE_FOLDERS else root
    paths = (os.path.abspath(file.parent / name.replace('\\', '/')) for name in read_list(file))
    folders = {os.path.dirname(path) for path in paths if os.path.isfile(path)}
    if all(is_below(folder, root) for folder in folders):
        return root if list_files(root, IMAGE_SUFFIXES) else root.parent
    return _above(Path(os.path.commonpath(folders)), IMAGE_FOLDERS)


def _by_suffix(name: str) -> str | None:
    return {'.json': 'coco', '.xml': 'voc'}.get(os.path.splitext(name)[1])


def _layouts(survey: Survey, top: Path, options: Options) -> list[Layout]:
    formats = [options.format] if options.format else [f for f in FORMATS if f in survey.labels]
    layouts = [each for format in formats if (each := Layout(survey, format, top, options)).files]
    if len(layouts) > 1 and not (options.names or survey.manifests or survey.names_files):
        return [each for each in layouts if each.format != 'yolo']  # it names no classes
    return layouts


def _limited(survey: Survey, part: Part, options: Options) -> Iterator[Choice]:
    for layout in _layouts(survey, survey.root, options):
        yield Choice(options.spell('format', layout.format), partial(_from_lists, layout, [part]))


def _of_folder(
    survey: Survey, path: Path, options: Options, default: str | None
) -> Iterator[Choice]:
    layouts = _layouts(survey, path, options)
    manifests = [file for file in survey.manifests if is_below(file, path)]
    if manifests and options.format in (None, 'yolo'):
        if rest := [each for each in layouts if each.format != 'yolo']:
            manifests = manifests if len(rest) < len(layouts) else []  # no labels are theirs
        layouts = rest
        files = [file for file in survey.labels.get('yolo', ()) if is_below(file, path)]
        if len(manifests) == 1 and len({is_below(f, manifests[0].parent) for f in files}) > 1:
            raise UserError(
                f'{path}: holds labels beside the data set of {manifests[0]}. Give each set as a '
                f'path of its own, such as {options.spell("path", str(manifests[0]))}.'
            )
        for file in manifests:
            from_file = partial(_from_manifest, file, replace(options, format='yolo'), default)
            yield Choice(options.spell('path', str(file)), from_file)
    lists = [] if options.split == 'all' or not layouts else survey.lists(path)
    for layout in layouts:
        format = options.spell('format', layout.format)
        asked = (options.split or '').casefold()
        wanted = split_of(asked) or asked or default
        named = any(split_of(part.name) for part in layout.parts) if lists else False
        listed = any(
            part.name.casefold() == asked or split_of(part.name) == (wanted or 'train')
            for part in lists
        )
        if not lists or (named and (layout.has_documents or not listed)):
            yield Choice(format, partial(_from_folders, layout, default))
        else:
            yield from _of_lists(layout, lists, default, format)


def _of_lists(
    layout: Layout, lists: list[Part], default: str | None, format: str
) -> Iterator[Choice]:
    options = layout.options
    picked = pick_split(lists, options, default, layout.top)
    unread = [part.path for part in lists if part not in picked]
    covered = [(part.name, layout.limited_to(part)) for part in picked]
    keys = [(name, description.labels) for name, description in covered if description]
    if picked and len(set(keys)) == len(keys):
        yield Choice(format, partial(_from_lists, layout, picked, unread, not default))
        return
    # Lists of unknown meaning, or namesakes over the same labels, as folds are.
    for part in picked or lists:
        choice = f'{options.spell("path", str(part.path))} {format}'
        yield Choice(choice, partial(_from_lists, layout, [part]))
    if not picked:
        whole = Layout(layout.survey, layout.format, layout.top, replace(options, split='all'))
        choice = f'{options.spell("split", "all")} {format}'
        yield Choice(choice, partial(_from_folders, whole, None))


def _from_folders(layout: Layout, default: str | None) -> Resolved:
    parts = list(layout.parts)
    picked = pick_split(parts, layout.options, default, layout.top, layout.has_own_images) or parts
    unread = [part.path for part in parts if part not in picked]
    return Resolved(list(map(layout.describe, picked)), unread + layout.unlabelled_folders())


def _from_lists(
    layout: Layout, parts: list[Part], unread: list[Path] | None = None, optional: bool = False
) -> Resolved:
    """With `optional`, a part without labels, as test splits often are, is passed over."""
    described = {part: layout.limited_to(part) for part in parts}
    found = list(filter(None, described.values()))
    lacking = [part.path for part, description in described.items() if not description]
    if lacking and not (optional and found):
        raise UserError(f'{lacking[0]}: names no image that has labels under {layout.top}.')
    return Resolved(found, [*(unread or ()), *lacking])


def _from_manifest(file: Path, options: Options, default: str | None) -> Resolved:
    manifest = read_manifest(file)

    @cache
    def layout_at(root: Path) -> Layout:
        survey = Survey(root, options.images)
        found = [format for format in ('yolo', *FORMATS) if format in survey.labels] or ['yolo']
        return Layout(survey, options.format or found[0], root, options, manifest.names)

    if not manifest.parts:
        layout = layout_at(manifest.root)
        if not layout.files:
            raise UserError(f'{file}: names no split, and {manifest.root} holds no label files.')
        lists = layout.survey.lists(manifest.root) if options.split != 'all' else []
        picked = pick_split(lists, options, default, file) if lists else []
        return _from_lists(layout, picked) if picked else _from_folders(layout, default)

    picked = pick_split(manifest.parts, options, default, file) or manifest.parts
    found, unread = [], [part.path for part in manifest.parts if part not in picked]
    for path, name in {path: name for name, path in picked}.items():
        if not path.exists() and path.name == 'images':  # Roboflow's `valid` may be `val`
            alike = [p for p in manifest.root.glob('*/images') if is_plain(p.parent.name)]
            path = next((p for p in alike if split_of(p.parent.name) == split_of(name)), path)
        if not path.exists():
            if default or options.split:
                raise UserError(f'{file}: its `{name}` is {path}, which is not there. Correct it.')
            unread.append(path)
            continue
        roots = [path, _above(path, IMAGE_FOLDERS)] if path.is_dir() else [root_of_list(path)]
        roots += [manifest.root] if is_below(path, manifest.root) else []
        around = next((each for root in roots if (each := layout_at(root)).files), None)
        # `train` may be the folder that holds the others.
        inner = [str(p) for _, p in manifest.parts if p != path and is_below(p, path)]
        if around and (description := around.limited_to(Part(name, path))):
            found.append(replace(description, without=(*description.without, *inner)))
        elif (default or options.split) and not path.is_dir():
            raise UserError(f'{path}: names no image that has labels. Correct its lines.')
        elif default or options.split:  # backgrounds, or labels that were forgotten
            found.append(Description('yolo', str(path), str(path), split=name))
        else:
            unread.append(path)
    if not found:
        raise UserError(f'{file}: no labelled image is in {", ".join(str(p) for _, p in picked)}.')
    return Resolved(found, unread)
