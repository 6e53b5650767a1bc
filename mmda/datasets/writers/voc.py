"""Pascal VOC in CVAT's layout. Coordinates have no pixel added, and each object has a `score`."""

from pathlib import PurePosixPath
from typing import Any
from xml.etree import ElementTree

from mmda.datasets.frames import Frame
from mmda.datasets.records import ImageRecord
from mmda.datasets.writers.base import Writer


class VocWriter(Writer):
    image_directory = 'JPEGImages'

    def _start(self) -> None:
        self._list = self._streams.enter_context(self._create_file('ImageSets/Main/default.txt'))
        with self._create_file('labelmap.txt') as file:
            file.writelines(f'{" ".join(name.splitlines())}:::\n' for name in self.classes)

    def _write(self, image: ImageRecord, frame: Frame) -> None:
        path = PurePosixPath(image.path)
        root = _add_children(ElementTree.Element('annotation'), filename=path)
        _add_children(root, frame_index=frame.frame_index, timestamp=frame.timestamp)
        _add_children(
            ElementTree.SubElement(root, 'size'), width=image.width, height=image.height, depth=3
        )
        for box in image.boxes:
            x1, y1, x2, y2 = box.xyxy
            item = ElementTree.SubElement(root, 'object')
            _add_children(item, name=box.name, difficult=int(box.ignore), score=box.score)
            _add_children(
                ElementTree.SubElement(item, 'bndbox'), xmin=x1, ymin=y1, xmax=x2, ymax=y2
            )
        ElementTree.indent(root)
        with self._create_file('Annotations' / path.with_suffix('.xml')) as file:
            file.write(ElementTree.tostring(root, encoding='unicode') + '\n')
        self._list.write(f'{path.with_suffix("")}\n')


def _add_children(parent: ElementTree.Element, **children: Any) -> ElementTree.Element:
    for tag, value in children.items():
        if value is not None:
            ElementTree.SubElement(parent, tag).text = str(value)
    return parent
