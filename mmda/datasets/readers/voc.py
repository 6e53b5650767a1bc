"""Pascal VOC XML: the official tree, Sim10k, and files that lie beside their images."""

import codecs
from functools import partial
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from mmda.datasets.readers.collector import Collector
from mmda.datasets.readers.description import Description
from mmda.datasets.readers.finder import ImageFinder
from mmda.datasets.readers.per_image import Labels, read_per_image
from mmda.datasets.readers.shapes import rotated
from mmda.datasets.readers.text import File, to_file
from mmda.datasets.records import Box
from mmda.errors import UserError

_CORNERS = ('xmin', 'ymin', 'xmax', 'ymax')
_CVAT_ROTATION = "attributes/attribute[name='rotation']/value"


def read_voc(description: Description, finder: ImageFinder, collector: Collector) -> None:
    parse = partial(parse_voc_file, collector=collector)
    read_per_image(description, finder, collector, '.xml', parse)


def parse_voc_file(file: str | File, collector: Collector) -> Labels:
    """Return the boxes of one XML file, and report dropped objects to ``collector``."""
    root = _parse(file)
    boxes = []
    for item in root.findall('object'):  # children only, so never a <part>
        name = item.findtext('name', '').strip()
        if not name or item.find('bndbox') is None:
            text = f'{file}: dropped an object with no <{"bndbox" if name else "name"}>.'
            collector.note('bad annotation', text)
            continue
        corners = tuple(_number(item, f'bndbox/{key}', file) for key in _CORNERS)
        if item.find('attributes') is not None and (
            degrees := _number(item, _CVAT_ROTATION, file, '0')
        ):
            corners = rotated(corners, degrees)
            collector.counts['rotated'] += 1
        difficult = item.findtext('difficult', '').strip().lower() in ('1', 'true')
        boxes.append(Box(name, corners, ignore=difficult))
    width, height = (_number(root, f'size/{side}', file, '0') for side in ('width', 'height'))
    return Labels(boxes, (width, height), root.findtext('filename', '').strip())


def _parse(file: str | File) -> Element:
    def refuse_entity(*_: object) -> None:
        raise UserError(f'{file}: declares XML entities, which are refused. Remove its DOCTYPE.')

    # Expat itself, since ElementTree's parser offers no way to stop at an entity.
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(to_file(file).read_bytes().removeprefix(codecs.BOM_UTF8).lstrip(), True)
    except UserError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise UserError(f'{file}: is not valid XML ({error}). Export it again, as UTF-8.') from None
    root = builder.close()
    if root.tag != 'annotation':
        raise UserError(
            f"{file}: starts with <{root.tag}>, not Pascal VOC's <annotation>. "
            'Export the labels as VOC or COCO, or move this file away.'
        )
    return root


def _number(element: Element, tag: str, file: str | File, default: str = '') -> float:
    text = element.findtext(tag, '').strip() or default
    try:
        return float(text)
    except ValueError:
        raise UserError(f'{file}: <{tag}> is {text!r}. Write a number such as 12.5.') from None
