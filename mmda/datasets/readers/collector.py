"""The checks that every format shares, made as its images are collected."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable

from mmda.datasets.classes import normalize_class_name
from mmda.datasets.images import checked_size, has_orientation_metadata
from mmda.datasets.paths import is_below
from mmda.datasets.readers.description import Description, Options
from mmda.datasets.readers.finder import ImageFinder
from mmda.datasets.readers.shapes import scaled
from mmda.datasets.readers.text import read_list
from mmda.datasets.records import MIN_BOX_SIDE, Box, ImageRecord, ImageSet, Problem
from mmda.errors import UserError

_ROUNDING = 2  # pixels by which a box may cross the edge without counting as cut
_MANY_CUT = 0.25, 4  # as a share of the boxes, and as a number
_IGNORED_BY = dict(
    coco='iscrowd or ignore',
    voc='difficult',
    kitti='DontCare',
    bdd100k='crowd, other person, other vehicle or trailer',
)
UNREADABLE_IMAGE = 'unreadable image'


class Collector:
    """Builds an `ImageSet` image by image, counting what it changes, drops or rejects.

    Args:
        has_images_option: Whether the caller accepts ``images``, so that a message may suggest it.
    """

    def __init__(self, options: Options, has_images_option: bool = True) -> None:
        self.options = options
        self._images_advice = ''
        if has_images_option:
            self._images_advice = f', or say {options.spell("images", "DIR")}'
        self.data = ImageSet('')
        self.ordered_names: list[str] = []  # where the data gives its classes an order
        self.names: set[str] = set()
        self.counts: Counter[str] = Counter()
        self._seen: dict[str, tuple[str, tuple[Box, ...]]] = {}
        self._unmatched: list[str] = []
        self._matched = 0
        self._cut: list[str] = []
        # Images whose labels state the size before EXIF rotation, by which size the boxes fit in.
        self._swapped: dict[str, list[str]] = defaultdict(list)

    def note(self, kind: str, text: str, fatal: bool = False) -> None:
        self.data.problems.append(Problem(kind, text, fatal))

    def match(self, finder: ImageFinder, label_file: str, name: str) -> str | None:
        """The one image that a name in a label file or a list means."""
        matches = finder.find(name, near=label_file)
        if len(matches) == 1:
            self._matched += 1
            return matches[0]
        if matches:
            text = f'{label_file}: {name!r} could be {matches[0]} or {matches[1]}. Remove one'
            self.note('ambiguous name', f'{text}{self._images_advice}.', True)
        else:
            self._unmatched.append(f'{label_file}: no image {name!r} under {finder.root}.')
        return None

    def selection(self, description: Description, finder: ImageFinder) -> set[str]:
        """The images that a description's `only` and `without` let through."""
        only, paths = description.only, finder.paths
        if only and os.path.isfile(only) and only.lower().endswith('.txt'):
            paths = list(filter(None, (self.match(finder, only, name) for name in read_list(only))))
        elif only:
            paths = [path for path in paths if is_below(path, only)]
        return {path for path in paths if not description.leaves_out(path)}

    def add_unlabelled(self, path: str) -> None:
        self.counts['unlabelled'] += 1
        if self.options.no_label_file != 'skip':
            self.add(path, '')

    def add(
        self,
        path: str,
        label_file: str,
        boxes: Iterable[Box] = (),
        stated_size: tuple[float, float] = (0, 0),
    ) -> None:
        """Add an image at its true size, with its boxes scaled from `stated_size` and cut to that.

        Coordinates from 0 to 1 have the stated size (1, 1).
        """
        try:
            width, height = checked_size(path)
        except UserError as error:
            self.note(UNREADABLE_IMAGE, str(error), fatal=True)
            self.data.unreadable.append(path)
            return
        boxes = list(boxes)
        is_swapped = width != height and stated_size == (height, width)
        if is_swapped and not self.options.other_size and has_orientation_metadata(path):
            self._record_swapped_size(path, boxes, width, height)
            stated_size = width, height
        try:
            factors = self._factors(path, (width, height), stated_size)
        except UserError as error:
            self.note('size mismatch', str(error), fatal=True)
            return
        kept = []
        for box in boxes:
            if box.name is not None:
                box = box._replace(name=normalize_class_name(box.name))
                self.names.add(str(box.name))
            if factors != (1, 1):
                box = scaled(box, *factors)
            x1, y1, x2, y2 = box.xyxy
            inside = max(x1, 0.0), max(y1, 0.0), min(x2, float(width)), min(y2, float(height))
            self.counts['boxes'] += not box.ignore
            if not box.ignore and max(-x1, -y1, x2 - width, y2 - height) > _ROUNDING:
                self._cut.append(f'({x1:g}, {y1:g}, {x2:g}, {y2:g}) in {path}, {width} x {height}')
            side = min(inside[2] - inside[0], inside[3] - inside[1])
            if math.isfinite(x1 + y1 + x2 + y2) and side >= MIN_BOX_SIDE:
                kept.append(box._replace(xyxy=inside))
            elif not box.ignore:
                self.counts['tiny'] += 1
                self.note(
                    'tiny box',
                    f'{path}: dropped the {box.name} box ({x1:g}, {y1:g}, {x2:g}, {y2:g}): '
                    'inside the image it is at most a pixel wide or high.',
                )
        if path not in self._seen:
            self._seen[path] = label_file, tuple(kept)
            self.data.images.append(ImageRecord(path, width, height, tuple(kept)))
        elif not same_boxes(self._seen[path][1], kept):
            files = ' and '.join(filter(None, dict.fromkeys((self._seen[path][0], label_file))))
            text = f'{path}: is labelled twice, differently, in {files}. Give only one of the two.'
            self.note('labelled twice', text, fatal=True)
        else:
            self.counts['repeated'] += 1

    def _record_swapped_size(self, path: str, boxes: list[Box], width: int, height: int) -> None:
        if not boxes:
            return
        right, bottom = (max(box.xyxy[axis] for box in boxes) - _ROUNDING for axis in (2, 3))
        fits_upright = right <= width and bottom <= height
        fits_stored = right <= height and bottom <= width
        if fits_upright == fits_stored:
            self._swapped['undecided'].append(path)
        else:
            self._swapped['upright' if fits_upright else 'stored'].append(path)

    def _validate_swapped_sizes(self) -> None:
        """Accept sizes stated before EXIF rotation only if boxes show that they are upright."""
        swapped, self._swapped = self._swapped, defaultdict(list)
        cause = 'is rotated by its EXIF orientation, and its labels state the size before that.'
        fix = 'remove the EXIF orientation from the image.'
        for path in swapped['stored']:
            text = f'{path}: {cause} Its boxes fit only the unrotated image, so {fix}'
            self.note('EXIF orientation', text, fatal=True)
        if swapped['upright'] and not swapped['stored']:
            count = len(swapped['upright']) + len(swapped['undecided'])
            self.data.notes.append(
                f'images whose labels state the size before EXIF rotation, read upright: {count:,}'
            )
            return
        for path in swapped['undecided']:
            text = (
                f'{path}: {cause} If the boxes were drawn on the upright image, as in Label '
                f'Studio, say {self.options.spell("other_size", "ignore")}. Otherwise {fix}'
            )
            self.note('EXIF orientation', text, fatal=True)

    def _factors(
        self, path: str, size: tuple[int, int], stated: tuple[float, float]
    ) -> tuple[float, float]:
        how = self.options.other_size
        if stated != (1, 1) and (how == 'ignore' or not min(stated) > 0 or stated == size):
            return 1, 1
        factors = size[0] / stated[0], size[1] / stated[1]
        if stated != (1, 1):
            # Resizing rounds each side to a pixel.
            if how != 'stretch' and abs(factors[0] / factors[1] - 1) > 1.5 / min(*size, *stated):
                raise UserError(
                    f'{path}: is {size[0]} x {size[1]} when upright, but its labels say '
                    f'{stated[0]:g} x {stated[1]:g}. If it was turned or cropped since, export the '
                    f'labels again. Else say {self._either("other_size", "stretch", "ignore")}.'
                )
            self.counts['resized'] += 1
        return factors

    def finish_path(self, path: str, format: str, first_image: int) -> None:
        """Count what happened to the images from `first_image` on, and ask if it was much."""
        if self._unmatched and not self._matched:
            raise UserError(
                f'{path}: none of its {len(self._unmatched):,} labels matches an image.\n'
                f'{self._unmatched[0]}\nPut the images there{self._images_advice}.'
            )
        for text in self._unmatched:
            self.note('missing image', f'{text} It is left out.')
        self._validate_swapped_sizes()
        counts, cut, images = self.counts, len(self._cut), self.data.images[first_image:]
        skip = self.options.no_label_file == 'skip'
        if not self.options.no_label_file and counts['unlabelled'] > len(images) / 2 > 0:
            self.note(
                'no label file',
                f'{path}: {counts["unlabelled"]:,} of {len(images):,} images have no label file. '
                f'To leave them out, say {self.options.spell("no_label_file", "skip")}; if they '
                f'hold no objects, {self.options.spell("no_label_file", "empty")}.',
                fatal=True,
            )
        share, number = _MANY_CUT
        if cut > share * counts['boxes'] and cut >= number and not self.options.outside_boxes:
            advice = f'If that is right, say {self.options.spell("outside_boxes", "cut")}.'
            if format == 'coco':
                either = self._either('outside_boxes', 'cut', 'corners')
                advice = f"If that is right, or COCO's bbox is x1 y1 x2 y2, say {either}."
            self.note(
                'many boxes cut',
                f'{path}: {cut:,} of {counts["boxes"]:,} boxes cross the edge, such as '
                f'{self._cut[0]}. {advice}',
                fatal=True,
            )
        elif counts['tiny'] > counts['boxes'] / 2 and counts['tiny'] >= number and not cut:
            text = f'{path}: {counts["tiny"]:,} of {counts["boxes"]:,} boxes have no area.'
            self.note('many tiny boxes', f'{text} Check the order and unit of their numbers.', True)
        ignored = sum(box.ignore for image in images for box in image.boxes)
        why = _IGNORED_BY.get(format, 'groups')
        if ignored and not counts['boxes']:
            text = f'{path}: all its {ignored:,} boxes are marked {why}, so none trains or scores.'
            self.note('all ignored', f'{text} Take that mark off the real objects.', fatal=True)
        lines = {
            f'images with no label file, {"left out" if skip else "read as empty"}': 'unlabelled',
            'images of another size than their labels state, whose boxes were scaled': 'resized',
            'images listed twice, read once': 'repeated',
            'rotated boxes, read as the upright box around them': 'rotated',
        }
        totals = {text: counts[key] for text, key in lines.items()}
        totals[f'boxes ignored ({why}), which neither train nor score'] = ignored
        totals["boxes cut at the image's edge"] = cut
        self.data.notes += [f'{text}: {count:,}' for text, count in totals.items() if count]
        self.counts, self._cut, self._unmatched, self._matched = Counter(), [], [], 0

    def finish(self) -> ImageSet:
        """Sort images, and classes that have no order, so that a file's order never matters."""
        self.data.images.sort(key=lambda image: image.path)
        names = map(
            normalize_class_name,
            [*self.ordered_names, *sorted(map(normalize_class_name, self.names))],
        )
        self.data.classes = tuple(dict.fromkeys(names))
        return self.data

    def _either(self, key: str, *values: str) -> str:
        return ' or '.join(self.options.spell(key, value) for value in values)


def same_boxes(ours: Iterable[Box], theirs: Iterable[Box]) -> bool:
    """Whether two copies of an image's labels agree, to the rounding of their formats."""
    ours, left = list(ours), list(theirs)
    for box in ours:
        for other in left:
            gaps = (abs(a - b) for a, b in zip(box.xyxy, other.xyxy, strict=True))
            if (box.name, box.ignore) == (other.name, other.ignore) and max(gaps) <= 1.5:
                left.remove(other)
                break
        else:
            return False
    return not left
