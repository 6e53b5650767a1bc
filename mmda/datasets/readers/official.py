"""The benchmarks' trees as their archives unpack: what must be there, and how much of it."""

from pathlib import Path
from typing import NamedTuple

from mmda.datasets.images import IMAGE_SUFFIXES
from mmda.datasets.paths import list_files
from mmda.datasets.readers.collector import Collector
from mmda.datasets.readers.description import Description
from mmda.datasets.readers.finder import ImageFinder
from mmda.datasets.readers.option_checks import build_no_effect_error
from mmda.datasets.readers.splits import SPLITS
from mmda.errors import UserError

FOG_LEVELS = ('0.005', '0.01', '0.02')


class Archive(NamedTuple):
    name: str
    folder: str


class Benchmark(NamedTuple):
    """`counts` gives the images in each split, or under '' where there are no splits."""

    title: str
    site: str
    images: Archive
    labels: Archive
    counts: dict[str, int]


_CITYSCAPES = Benchmark(
    'Cityscapes',
    'https://www.cityscapes-dataset.com',
    Archive('leftImg8bit_trainvaltest.zip', 'leftImg8bit'),
    Archive('gtFine_trainvaltest.zip', 'gtFine'),
    dict(train=2975, val=500, test=1525),
)
OFFICIAL = {
    'cityscapes': _CITYSCAPES,
    'foggy_cityscapes': _CITYSCAPES._replace(
        title='Foggy Cityscapes',
        images=Archive('leftImg8bit_trainvaltest_foggy.zip', 'leftImg8bit_foggy'),
    ),
    'sim10k': Benchmark(
        'Sim10k',
        'https://fcav.engin.umich.edu/projects/driving-in-the-matrix',
        Archive('repro_10k_images.tgz', 'VOC2012/JPEGImages'),
        Archive('repro_10k_annotations.tgz', 'VOC2012/Annotations'),
        {'': 10_000},
    ),
    'kitti': Benchmark(
        'KITTI',
        'https://www.cvlibs.net/datasets/kitti',
        Archive('data_object_image_2.zip', 'training/image_2'),
        Archive('data_object_label_2.zip', 'training/label_2'),
        {'': 7481},
    ),
}


def _require_archives(root: Path, format: str, labels: bool) -> None:
    """Stop, saying what to get and where to put it, unless the tree is there."""
    benchmark = OFFICIAL[format]
    needed = (benchmark.images, benchmark.labels) if labels else (benchmark.images,)
    if missing := [archive for archive in needed if not (root / archive.folder).is_dir()]:
        listing = ''.join(f'  {name}, which gives {folder}/\n' for name, folder in missing)
        raise UserError(
            f'{root}: {benchmark.title} is missing. Get from {benchmark.site}\n{listing}'
            f'and unpack into {root}. To keep data elsewhere, set MMDA_DATA.'
        )


def describe_official(
    path: Path, collector: Collector, default: str | None, labels: bool
) -> Description | None:
    """The description of a benchmark's tree, if the options ask for one or `path` is in one."""
    options = collector.options
    format = options.format
    if format == 'kitti' and path.exists():  # also the name of a syntax, which any folder may use
        has_lists = options.flag is not None and any([*path.glob('ImageSets'), *path.glob('*.txt')])
        if has_lists or options.split not in (None, *SPLITS) or not (path / 'training').is_dir():
            return None
    if format in ('kitti', 'sim10k'):
        _require_archives(path, format, labels)
        if options.images:
            subject = f"{OFFICIAL[format].title}'s official tree"
            raise build_no_effect_error(options, 'images', subject)
        tree = OFFICIAL[format]
        description = Description(
            format, str(path / tree.labels.folder), str(path / tree.images.folder)
        )
        if labels:
            list_official(description, collector)  # for the count
        return description
    if format and format not in OFFICIAL:
        return None

    clear, foggy = (OFFICIAL[name].images.folder for name in ('cityscapes', 'foggy_cityscapes'))
    folders = (path, *path.parents[:3])
    root = next((each.parent for each in folders if each.name in (clear, foggy, 'gtFine')), path)
    if path.is_file() and root == path:
        root = next((each for each in folders if (each / 'gtFine').is_dir()), path)
    top, split, *city = (*path.relative_to(root).parts, '', '')
    has_clear, has_foggy = (root / clear).is_dir(), (root / foggy).is_dir()
    if not format:
        is_tree = (has_clear or has_foggy) and ((root / 'gtFine').is_dir() or not labels)
        if not is_tree or (path.is_file() and path.suffix != '.txt'):
            return None
        if not labels and options.fog_level is None and not options.split:
            return None
        is_foggy = top == foggy or options.fog_level is not None or not has_clear
        if path.is_file():
            is_foggy = is_foggy or b'_foggy' in path.read_bytes()
        elif has_foggy and not is_foggy and top != clear:
            either = [options.spell('format', name) for name in ('foggy_cityscapes', 'cityscapes')]
            if default == 'val' and options.flag:
                raise UserError(f'{root}: has foggy and clear images. Say {" or ".join(either)}.')
            collector.data.notes.append(f'not read: {foggy}, which takes {either[0]}')
        format = 'foggy_cityscapes' if is_foggy else 'cityscapes'
    _require_archives(root, format, labels)
    level = str(options.fog_level or '0.02') if format == 'foggy_cityscapes' else None
    return Description(
        format,
        str(root / 'gtFine'),
        str(root / OFFICIAL[format].images.folder),
        only=str(path) if path.is_file() or (any(city) and top != 'gtFine') else None,
        split=None if path.is_file() else split or options.split or default,
        fog_level=level,
    )


def list_official(description: Description, collector: Collector) -> list[str]:
    """A tree's image files. The collector gets the protocol, and any count that is not official."""
    benchmark = OFFICIAL[description.format]
    endings: tuple[str, ...] = IMAGE_SUFFIXES
    copies = 1
    if description.format == 'foggy_cityscapes':
        level = collector.data.protocol['fog_level'] = str(description.fog_level or '0.02')
        if level not in (*FOG_LEVELS, 'all'):
            raise UserError(f'There is no fog_level {level}. Use {", ".join(FOG_LEVELS)} or all.')
        endings = tuple(f'_beta_{each}.png' for each in FOG_LEVELS if level in (each, 'all'))
        copies = len(endings)

    split = description.split
    splits = ['train', 'val'] if split in (None, 'all', 'trainval') else [str(split)]
    files = []
    for name in [''] if '' in benchmark.counts else splits:
        if name not in benchmark.counts:
            raise UserError(f'{benchmark.title} has no split {name!r}. Use train or val.')
        folder = Path(description.images, name)
        found, official = list_files(folder, endings), benchmark.counts[name] * copies
        files += found
        if len(found) != official and not description.only:
            text = f'{folder}: has {len(found):,} images; the official count is {official:,}.'
            collector.note('count differs', f'{text} This is not the published benchmark.')
    if not files:
        raise UserError(f'{folder}: has no *{endings[0]}. Unpack {benchmark.images.name} again.')
    if description.only:
        return sorted(collector.selection(description, ImageFinder(description.images, files)))
    return files
