"""The image files that a path gives when no label is read."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from mmda.datasets.frames import is_video
from mmda.datasets.images import IMAGE_SUFFIXES
from mmda.datasets.paths import is_below, list_files, other_files
from mmda.datasets.readers.collector import Collector
from mmda.datasets.readers.description import Description, Options
from mmda.datasets.readers.finder import IMAGE_FOLDERS, ImageFinder
from mmda.datasets.readers.manifest import MANIFEST_SUFFIXES, read_manifest
from mmda.datasets.readers.resolve import root_of_list
from mmda.datasets.readers.splits import Part, pick_split, split_of, telling_name
from mmda.datasets.readers.survey import Survey
from mmda.datasets.video import VIDEO_SUFFIXES
from mmda.errors import UserError


def list_images(path: Path, collector: Collector) -> list[str]:
    """The images of a folder or of one of its splits, of a list, or of a YAML file's split."""
    options, name = collector.options, path.name.lower()
    if path.is_file() and name.endswith(MANIFEST_SUFFIXES):
        parts = read_manifest(path).parts
        picked = pick_split(parts, options, 'train', path) or parts
        inner = [str(part.path) for part in parts if part not in picked]
        return [file for part in picked for file in _of_part(part.path, collector, inner)]
    if path.is_file() and not name.endswith('.txt'):
        return [str(path)] if name.endswith(IMAGE_SUFFIXES) else []
    if path.is_file() or options.split in (None, 'all'):
        return _of_part(path, collector)

    survey = Survey(path)
    if len(survey.manifests) > 1:
        choices = ' or '.join(options.spell('path', str(file)) for file in survey.manifests)
        raise UserError(f'{path}: several files give its splits. Say {choices}.')
    if survey.manifests and read_manifest(survey.manifests[0]).parts:
        return list_images(survey.manifests[0], collector)
    if (lists := survey.lists(path)) and (picked := pick_split(lists, options, None, path)):
        return [file for part in picked for file in _of_part(part.path, collector)]
    # The images of a labelled tree, without the masks and previews that lie beside them.
    folders = {file: Path(file).relative_to(path).parts[:-1] for file in survey.finder.paths}
    usual = {
        f: names for f, names in folders.items() if {*map(str.lower, names)} & {*IMAGE_FOLDERS}
    }
    part_of = {f: Part(telling_name(names) or '.', path) for f, names in (usual or folders).items()}
    parts = sorted(set(part_of.values()))
    picked = (
        pick_split(parts, options, split_of(options.split or ''), path, lambda _: True) or parts
    )
    return [file for file, part in part_of.items() if part in picked]


def list_videos(path: Path, options: Options) -> list[str]:
    """Return the video at ``path``, or those of a directory that is read without a split."""
    if path.is_file():
        return [str(path)] if is_video(path) else []
    if options.format or options.fog_level or options.split not in (None, 'all'):
        return []
    return matching(list_files(path, VIDEO_SUFFIXES), path, options.pattern)


def matching(files: list[str], path: Path, pattern: str | None) -> list[str]:
    return (
        [f for f in files if fnmatchcase(os.path.relpath(f, path), pattern)] if pattern else files
    )


def _of_part(path: Path, collector: Collector, others: Iterable[str] = ()) -> list[str]:
    if not path.exists():
        raise UserError(f'{path}: no such file or folder. Correct the file that names it.')
    root = path if path.is_dir() else root_of_list(path)
    files = list_files(root)
    if path.is_dir():
        video_suffixes = VIDEO_SUFFIXES if list_videos(path, collector.options) else ()
        collector.data.notes += other_files(files, root, IMAGE_SUFFIXES + video_suffixes)
    without = tuple(other for other in others if other != str(path) and is_below(other, path))
    description = Description('images', '', str(root), str(path), without)
    return sorted(collector.selection(description, ImageFinder(root, files)))
