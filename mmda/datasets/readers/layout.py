"""Describing the labels of one format in a surveyed folder: where their images and names are."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from mmda.datasets.paths import is_below
from mmda.datasets.readers import bdd100k, coco
from mmda.datasets.readers.description import Description, Options
from mmda.datasets.readers.finder import LABEL_FOLDERS, is_derived
from mmda.datasets.readers.manifest import is_manifest, read_manifest
from mmda.datasets.readers.splits import Part, split_of, telling_name
from mmda.datasets.readers.survey import Survey
from mmda.datasets.readers.text import read_list
from mmda.datasets.readers.yolo import read_names
from mmda.errors import UserError

LABEL_FOLDER = re.compile(r'(?<![a-z])(anno|anns?\b|label|json|xml|txt)', re.IGNORECASE)
_LEVELS_UP = 2  # from `train/labels` to the folder that holds the names


class Layout:
    """The label files of a format at or below `top`.

    Args:
        names: The file of YOLO's class names that a manifest names. One that is nearer to the
            labels takes precedence, and ``options.names`` over both.
    """

    def __init__(
        self, survey: Survey, format: str, top: Path, options: Options, names: Path | None = None
    ) -> None:
        self.survey, self.format, self.top, self.options = survey, format, top, options
        self.manifest_names = names
        found = [file for file in survey.labels.get(format, ()) if is_below(file, top)]
        self.files = [str(top)] if top.is_file() else found
        self.has_documents = format == 'coco' or (
            format == 'bdd100k' and bool(found) and not survey.finder.has(Path(found[0]).name)
        )

    @cached_property
    def parts(self) -> dict[Part, Description]:
        """The pieces into which label files and the names of folders divide the data."""
        if self.has_documents:  # `describe` finds their images, which takes parsing
            described = [Description(self.format, file, '') for file in self.files]
        else:
            described = [piece for folder in self._folders for piece in self._divide(folder)]
        parts = {}
        for each in described:
            path = Path(each.only or each.labels)
            along = [
                name
                for place in (each.images, each.labels, each.only)
                if place and is_below(place, self.top)
                for name in Path(place).relative_to(self.top).parts
            ]
            name = (telling_name(along) or path.name).removesuffix('.json')
            if not along:
                name = path.stem if path.is_file() else '.'
            parts[Part(name, path if Part(name, path) not in parts else Path(each.labels))] = each
        return parts

    def describe(self, part: Part) -> Description:
        return self._complete(replace(self.parts[part], split=split_of(part.name) and part.name))

    def limited_to(self, part: Part) -> Description | None:
        """The labels of the images in a list or a folder; None if there are none."""
        if part.path.is_dir():
            images = [path for path in self.survey.finder.paths if is_below(path, part.path)]
        else:
            find = self.survey.finder.find
            images = [path for name in read_list(part.path) for path in find(name, str(part.path))]
        if self.has_documents:
            wanted = {Path(image).stem for image in images}
            shares = {file: len(wanted & self._stems(file)) for file in self.files}
            best = [file for file, share in shares.items() if share == max(shares.values()) > 0]
            if len(best) > 1:
                raise UserError(f'{part.path}: its labels could be {" or ".join(best)}. Keep one.')
            touched = [self._complete(Description(self.format, file, '')) for file in best]
        else:
            folders = set(map(os.path.dirname, images))
            touched = [d for d in self._folders if any(is_below(f, d.images) for f in folders)]
            # Tools that read lists look in these, whatever copies lie beside them.
            usual = {d.images: d for d in touched if Path(d.labels).name.lower() in LABEL_FOLDERS}
            touched = [each for each in touched if usual.get(each.images, each) is each]
        if not touched:
            return None
        labels = os.path.commonpath([each.labels for each in touched])
        names = self._find_shared_names(part, touched) if self.format == 'yolo' else None
        others = () if self.has_documents else [d for d in self._folders if d not in touched]
        folder = os.path.commonpath([each.images for each in touched])
        return self._complete(
            Description(
                self.format,
                labels,
                folder,
                only=None if str(part.path) == folder else str(part.path),
                without=tuple(each.labels for each in others if is_below(each.labels, labels)),
                names=names,
                split=part.name,
            )
        )

    def unlabelled_folders(self) -> list[Path]:
        """The folders of images that no part covers."""
        folders = sorted(set(map(os.path.dirname, self.survey.finder.paths)))
        return [
            Path(folder)
            for folder in (() if self.has_documents else folders)
            if is_below(folder, self.top)
            and not any(
                is_below(folder, d.only if d.only and is_below(d.only, d.images) else d.images)
                and not d.leaves_out(folder)
                for d in self.parts.values()
            )
        ]

    def has_own_images(self, part: Part) -> bool:
        """Whether a part is more than another list of the images that named splits hold."""
        if not self.has_documents:
            return True
        stems = self._stems(str(part.path))
        named = [str(other.path) for other in self.parts if split_of(other.name)]
        return all(stems.isdisjoint(self._stems(file)) for file in named if file != str(part.path))

    @cached_property
    def _members(self) -> dict[str, list[str]]:
        """Label files by the nearest folder above them that is named for labels or has names."""
        names_files = [] if self.options.names else self.survey.names_files
        with_names = {os.path.dirname(file) for file in names_files if self._may_override(file)}
        by_folder = defaultdict(list)
        members: dict[str, list[str]] = defaultdict(list)
        for file in self.files:
            by_folder[os.path.dirname(file)].append(file)
        for folder, files in by_folder.items():
            while is_below(os.path.dirname(folder), self.top) and not (
                LABEL_FOLDER.search(os.path.basename(folder))
                or (self.format == 'yolo' and folder in with_names)
            ):
                folder = os.path.dirname(folder)
            members[folder] += files
        return members

    @cached_property
    def _folders(self) -> list[Description]:
        found, finder = [], self.survey.finder
        for folder, files in self._members.items():
            names = [file[len(folder) + 1 :] for file in files]
            found.append(Description(self.format, folder, finder.folder_of(names, folder)))
        # Labels without any image are kept only to be named in a refusal.
        return [each for each in found if each.images] or [
            replace(each, images=finder.root) for each in found
        ]

    def _divide(self, whole: Description) -> list[Description]:
        """One piece for each subfolder, of images or else of labels, that is named for a split."""
        finder = self.survey.finder
        others = [each for each in self._folders if each is not whole]
        nested = [
            inner
            for each in others
            for inner in (each.labels, each.images)
            if any(inner != top and is_below(inner, top) for top in (whole.labels, whole.images))
            and not any(is_below(top, inner) for top in (whole.labels, whole.images))
        ]
        folders = {os.path.dirname(path) for path in finder.paths if is_below(path, whole.images)}
        splits = {folder: _split_folder(folder, whole.images) for folder in folders}
        used, labelled = set(), set()
        for file in self._members[whole.labels]:
            for image in finder.find(file[len(whole.labels) + 1 :], file):
                if (folder := os.path.dirname(image)) in splits:
                    labelled.add(image)
                    used.add(splits[folder] or _split_folder(os.path.dirname(file), whole.labels))
        bare = folders - set(map(os.path.dirname, labelled))
        nested += [folder for folder in bare if is_derived(folder[len(whole.images) :], '')]
        inner = sorted(filter(None, {*splits.values(), *used, *nested}))
        if self.top.is_file():
            return [replace(whole, only=str(self.top))]
        # Where label folders share their images, an image is not empty for lacking a label here.
        is_shared = any(
            image not in labelled and splits.get(os.path.dirname(image)) == ''
            for file in self.survey.labels.get(self.format, ())
            if not is_below(file, whole.labels)
            for image in finder.find(file[len(str(self.survey.root)) + 1 :], file)
        )
        rest = whole.labels if is_shared and not is_below(whole.images, whole.labels) else None
        return [
            replace(
                whole,
                only=only or rest,
                without=tuple(f for f in inner if f != only and (not only or is_below(f, only))),
            )
            for only in sorted(used or {''})
        ]

    def _complete(self, description: Description) -> Description:
        labels, finder = description.labels, self.survey.finder
        images = description.images or finder.folder_of(self._listed(labels), labels) or finder.root
        names = description.names
        if self.format == 'yolo' and not names:
            names = self._find_names(labels)
        return replace(description, images=images, names=names)

    def _listed(self, file: str) -> list[str]:
        return (coco if self.format == 'coco' else bdd100k).image_names(file)

    def _stems(self, file: str) -> set[str]:
        return {Path(name.replace('\\', '/')).stem for name in self._listed(file)}

    def _find_names(self, labels: str) -> str:
        """Return the file of class names for the label directory ``labels``."""
        if self.options.names:
            return self.options.names
        nearest = self._find_nearest_names(labels)
        if self.manifest_names:
            declared = str(self.manifest_names)
            # The manifest is preferred where both agree, since it may also declare keypoints.
            if not nearest or read_names(nearest).by_index == read_names(declared).by_index:
                return declared
        if not nearest:
            raise UserError(
                f'{self.top}: YOLO labels need class names, and none are here. '
                'Add a classes.txt with one name a line, or a data.yaml with `names:`.'
            )
        return nearest

    def _find_shared_names(self, part: Part, descriptions: list[Description]) -> str:
        """Return the one file of class names for all label directories that ``part`` covers."""
        first, *others = dict.fromkeys(self._find_names(item.labels) for item in descriptions)
        for other in others:
            if read_names(other).by_index != read_names(first).by_index:
                raise UserError(
                    f'{part.path}: its labels have different class names in {first} and {other}. '
                    'Give each directory as a path of its own.'
                )
        return first

    def _find_nearest_names(self, labels: str) -> str | None:
        directory = Path(labels)
        depth = max(len(directory.parts) - len(self.survey.root.parts), 0)
        for parent in (directory, *directory.parents[: depth + _LEVELS_UP]):
            files = sorted(f'{parent}/{name}' for name in os.listdir(parent) if name[0] != '.')
            files = list(filter(self._may_override, files))
            declared = [read_manifest(Path(file)).names for file in filter(is_manifest, files)]
            candidates = list(map(str, filter(None, declared)))
            candidates = candidates or list(filter(self.survey.is_names_file, files))
            if any(read_names(file) != read_names(candidates[0]) for file in candidates[1:]):
                choices = ' or '.join(self.options.spell('names', file) for file in candidates)
                raise UserError(f'{parent}: holds several sets of class names. Say {choices}.')
            if candidates:
                return candidates[0]
        return None

    def _may_override(self, file: str) -> bool:
        """Whether ``file`` may be used: a manifest's names yield only to its subdirectories'."""
        if not self.manifest_names:
            return True
        if not is_manifest(str(self.manifest_names)):  # Darknet's `names =` selects a file.
            return False
        return is_below(Path(file).parent.parent, self.manifest_names.parent)


def _split_folder(folder: str, top: str) -> str:
    """The folder between `top` and `folder` that is named for a split, or ''."""
    names = folder[len(top) + 1 :].split(os.sep)
    name = telling_name(names)
    return os.path.join(top, *names[: names.index(name) + 1]) if name else ''
