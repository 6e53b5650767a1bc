"""The two ways in: `read_labels` for labelled data of any format, `read_images` for bare images.

A path is first resolved to descriptions, and readers then take exactly the files that those name.
Both functions raise `UserError` where nothing can be read, and list all else in `problems`.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmda.datasets.classes import select_classes
from mmda.datasets.frame_extraction import extract_videos, is_frame_directory, omit_extracted_videos
from mmda.datasets.images import IMAGE_SUFFIXES, checked_size
from mmda.datasets.paths import cache_path, list_files, other_files, short
from mmda.datasets.readers.bare_images import list_images, list_videos, matching
from mmda.datasets.readers.bdd100k import read_bdd100k
from mmda.datasets.readers.cityscapes import read_cityscapes
from mmda.datasets.readers.coco import read_coco
from mmda.datasets.readers.collector import UNREADABLE_IMAGE, Collector, same_boxes
from mmda.datasets.readers.description import FORMATS, Description, Options
from mmda.datasets.readers.finder import ImageFinder
from mmda.datasets.readers.kitti import read_kitti
from mmda.datasets.readers.labelme import read_labelme
from mmda.datasets.readers.official import describe_official, list_official
from mmda.datasets.readers.option_checks import validate_image_options, validate_label_options
from mmda.datasets.readers.resolve import Choice, Resolved, choices_around, choices_for
from mmda.datasets.readers.splits import split_of
from mmda.datasets.readers.voc import read_voc
from mmda.datasets.readers.yolo import read_yolo
from mmda.datasets.records import ImageRecord, ImageSet, refuse_fatal
from mmda.errors import UserError

__all__ = ['FORMATS', 'NoLabelsError', 'read_images', 'read_labels']

Paths = str | Path | Sequence[str | Path | Description]

_READERS = dict(
    coco=read_coco,
    voc=read_voc,
    sim10k=read_voc,
    yolo=read_yolo,
    kitti=read_kitti,
    labelme=read_labelme,
    bdd100k=read_bdd100k,
)
_LABEL_SUFFIXES = ('.txt', '.xml', '.json', '.yaml', '.yml', '.names', '.data', '.cache', '.md')
_ANSWERS = ('no_label_file', 'outside_boxes', 'other_size')


class NoLabelsError(UserError):
    """A path holds no labels at all, so it may be meant as bare images."""


def read_labels(
    path: Paths,
    images: str | Path | None = None,
    split: str | None = None,
    format: str | None = None,
    fog_level: str | float | None = None,
    classes: Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    default_split: str | None = None,
    allow_no_objects: bool = False,
    **more: Any,
) -> ImageSet:
    """Read labelled data from folders, label files, lists, YAML files or `Description`s.

    Args:
        classes: The classes to keep, after renaming, in the order of their labels.
        rename: Old names to new; several may merge into one.
        default_split: What to take of divided data if no `split` is given; by default all.
        allow_no_objects: Accept labels that name no class, because no image has an object.
        images, split, format, fog_level, more: See `Options`.
    """
    folder, names = (each and str(_existing(each)) for each in (images, more.pop('names', None)))
    options = Options(format, split, folder or None, names or None, fog_level, **more)
    collector, items = Collector(options), _items(path)
    described = [item for item in items if isinstance(item, Description)]
    with _naming_files():
        found = [(described[0].labels, Resolved(described, []))] if described else []
        found += [
            (str(item), _resolve(item, collector, default_split))
            for item in items
            if isinstance(item, Path)
        ]
        descriptions = [item for _, resolved in found for item in resolved.descriptions]
        validate_label_options(options, descriptions)
        data = _read(found, collector, allow_no_objects)
    answers = {key: value for key, value in options.given().items() if key in _ANSWERS}
    data.settings = dict(path=[item.as_config() for item in descriptions], **answers)
    return select_classes(data, classes, rename)


def read_images(
    path: Paths,
    pattern: str | None = None,
    format: str | None = None,
    split: str | None = None,
    fog_level: str | float | None = None,
    flag: str | None = None,
) -> ImageSet:
    """List images, opening no label. Unreadable ones are named and omitted. See `Options`.

    Videos contribute sampled frames, which are extracted into ``$MMDA_CACHE`` unless a directory
    with them is among the paths.
    """
    options = Options(format, split, fog_level=fog_level, pattern=pattern, flag=flag)
    collector = Collector(options, has_images_option=False)
    paths = [item for item in _items(path) if isinstance(item, Path)]
    data, benchmark_formats = collector.data, []
    seen: set[str] = set()
    videos: list[str] = []
    with _naming_files():
        for input_path in paths:
            if official := describe_official(input_path, collector, 'train', labels=False):
                benchmark_formats.append(official.format)
                images, path_videos = list_official(official, collector), []
            else:
                images = list_images(_existing(input_path), collector)
                path_videos = list_videos(input_path, options)
            if not is_frame_directory(input_path):  # The pattern has selected its videos.
                images = matching(images, input_path, pattern)
            if not (images or path_videos or is_frame_directory(input_path)):
                searched = pattern or ', '.join(IMAGE_SUFFIXES)
                message = f'{input_path}: holds no images ({searched}) or videos.'
                raise UserError('\n'.join([message, *data.notes]))
            _add_images(input_path, [file for file in images if file not in seen], collector)
            seen.update(images)
            videos += path_videos
    validate_image_options(options, benchmark_formats)
    if videos := omit_extracted_videos(list(dict.fromkeys(videos)), paths):
        directory = extract_videos(videos, cache_path('frames'))
        data.notes.append(f'videos: {len(videos):,}, with their frames in {short(directory)}')
        _add_images(directory, list_files(directory, IMAGE_SUFFIXES), collector)
    refuse_fatal(data.problems)
    if not data.images:
        causes = [problem.text for problem in data.problems[:1]]
        raise UserError('\n'.join(['No image or video frame can be read.', *causes]))
    data.format, data.paths = official.format if official else 'images', tuple(map(str, paths))
    data.settings = dict(path=list(data.paths) if paths[1:] else data.paths[0], **options.given())
    return data


def _add_images(path: Path, files: list[str], collector: Collector) -> None:
    """Add the readable ``files``. If most of several are unreadable, raise UserError."""
    data, errors = collector.data, []
    for file in dict.fromkeys(files):
        try:
            data.images.append(ImageRecord(file, *checked_size(file)))
        except UserError as error:
            errors.append(error)
            data.unreadable.append(file)
            collector.note(UNREADABLE_IMAGE, f'{error} Skipped.')
    if len(errors) > max(len(files) / 2, 1):
        count = f'{len(errors):,} of its {len(files):,} images'
        raise UserError(f'{path}: {count} cannot be used, such as\n{errors[0]}')
    collector.finish_path(str(path), 'images', len(data.images))


def _resolve(path: Path, collector: Collector, default: str | None) -> Resolved:
    options = collector.options
    if official := describe_official(path, collector, default, labels=True):
        return Resolved([official], [])
    choices = choices_for(_existing(path), options, default)
    if not choices and (default or options.given()) and path.is_dir():
        choices = choices_around(path, options)
    if not choices:
        raise NoLabelsError(
            f'{path}: holds no {options.format or "COCO, VOC, YOLO, KITTI, LabelMe or BDD100K"} '
            'labels. Give a label file, a list, or the folder that holds both labels and images.'
        )
    return _choose(path, choices, options, default) if choices[1:] else choices[0].resolve()


def _choose(path: Path, choices: list[Choice], options: Options, default: str | None) -> Resolved:
    """The first choice if all give the same images and boxes; otherwise the user must say."""
    wanted = split_of(options.split or default or '')
    fitting: list[tuple[Resolved, ImageSet]] = []
    others: list[tuple[Resolved, ImageSet]] = []  # which have only other splits
    lines = []
    for choice in choices:
        try:
            resolved = choice.resolve()
            data = _read([(str(path), resolved)], Collector(options))
            refuse_fatal(data.problems)
        except UserError as error:
            lines.append(f'  {choice.arguments}: refused: {str(error).splitlines()[0]}')
            continue
        splits = {split_of(each.split or '') for each in resolved.descriptions}
        (others if wanted and splits.isdisjoint({None, wanted}) else fitting).append(
            (resolved, data)
        )
        boxes = sum(data.box_counts().values())
        lines.append(f'  {choice.arguments}: {len(data.images):,} images, {boxes:,} boxes')
    if len(fitting) + len(others) == len(choices):
        is_named = any(each.split for resolved, _ in fitting for each in resolved.descriptions)
        (resolved, first), *rest = fitting if is_named else fitting + others
        if all(_same(first, data) for _, data in rest):
            copies = {each.labels for other, _ in fitting + others for each in other.descriptions}
            copies -= {each.labels for each in resolved.descriptions}
            return resolved._replace(unread=[*resolved.unread, *map(Path, sorted(copies))])
    raise UserError('\n'.join([f'{path}: can be read in several ways. Say which:', *lines]))


def _same(ours: ImageSet, theirs: ImageSet) -> bool:
    return len(ours.images) == len(theirs.images) and all(
        a.path == b.path and same_boxes(a.boxes, b.boxes)
        for a, b in zip(ours.images, theirs.images, strict=True)
    )


def _read(
    found: list[tuple[str, Resolved]], collector: Collector, allow_no_objects: bool = True
) -> ImageSet:
    data = collector.data
    formats = dict.fromkeys(each.format for _, resolved in found for each in resolved.descriptions)
    for path, (descriptions, unread) in found:
        first = len(data.images)
        for each in descriptions:
            data.notes.append(str(each))
            if each.format not in _READERS:
                read_cityscapes(each, collector)
                continue
            for place in filter(None, (each.labels, each.images, each.only, each.names)):
                _existing(place)
            files = list_files(each.images)
            _READERS[each.format](each, ImageFinder(each.images, files), collector)
            if os.path.isdir(each.labels):
                data.notes += other_files(files, each.images, IMAGE_SUFFIXES + _LABEL_SUFFIXES)
        if unread:
            more = f' and {len(unread) - 6:,} more' if unread[6:] else ''
            data.notes.append(f'not read: {", ".join(map(short, unread[:6]))}{more}')
        collector.finish_path(path, descriptions[0].format, first)
    data = replace(collector.finish(), format=', '.join(formats), paths=tuple(dict(found)))
    data.notes = list(dict.fromkeys(data.notes))
    if not any(problem.fatal for problem in data.problems):
        if not data.images:
            raise UserError(f'{found[0][0]}: holds no labelled images. Check the export.')
        if not (data.classes or allow_no_objects):
            raise UserError(f'{found[0][0]}: its labels hold no boxes. Check the export.')
    return data


def _items(path: Paths) -> list[Path | Description]:
    items = [path] if isinstance(path, str | Path) else path
    if not items:
        raise UserError('The list of paths is empty. Give a folder or a label file.')
    return [each if isinstance(each, Description) else _absolute(each) for each in items]


def _absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _existing(path: str | Path) -> Path:
    if not (path := _absolute(path)).exists():
        raise UserError(
            f"{path}: no such file or folder. Check the path; a config's is under $MMDA_DATA."
        )
    return path


@contextmanager
def _naming_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f'{error.filename}: cannot be read ({error.strerror}).') from None
