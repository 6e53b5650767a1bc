"""YOLO labels, with Ultralytics' ``data.yaml`` and Label Studio's ``classes.txt``.

Rows have no score, since trainers reject a sixth number, and the format has no ignore regions.
"""

from pathlib import PurePosixPath

import yaml

from mmda.datasets.frames import Frame
from mmda.datasets.records import ImageRecord
from mmda.datasets.writers.base import Writer

_LABEL_STUDIO_SUFFIXES = ('.jpg', '.jpeg', '.png')
_MAX_STEM_BYTES = 235  # leaves room for a number and a suffix within a file name's 255


class YoloWriter(Writer):
    image_directory = 'images'

    def _convert_name(self, path: PurePosixPath) -> str:
        """Flatten ``cam1/a.JPG`` to ``cam1__a.jpg``.

        Label Studio's converter reads no subdirectory, and Ultralytics derives a label's path from
        the last ``images`` in the image's.
        """
        stem = '__'.join(path.with_suffix('').parts)
        stem = stem.encode()[-_MAX_STEM_BYTES:].decode(errors='ignore')
        suffix = path.suffix.lower()
        return stem + (suffix if suffix in _LABEL_STUDIO_SUFFIXES else '.png')

    def _start(self) -> None:
        with self._create_file('classes.txt') as file:
            file.writelines(f'{" ".join(name.splitlines())}\n' for name in self.classes)
        with self._create_file('data.yaml') as file:
            file.write('train: images\n')
            file.write(
                'val: images  # Ultralytics needs one. For a true score, give other images.\n'
            )
            yaml.safe_dump(dict(names=dict(enumerate(self.classes))), file, allow_unicode=True)

    def _write(self, image: ImageRecord, frame: Frame) -> None:
        with self._create_file('labels' / PurePosixPath(image.path).with_suffix('.txt')) as file:
            for box in image.boxes:
                if box.ignore:
                    continue
                label = self.classes.index(str(box.name))
                x1, y1, x2, y2 = box.xyxy
                x, width = (x1 + x2) / 2 / image.width, (x2 - x1) / image.width
                y, height = (y1 + y2) / 2 / image.height, (y2 - y1) / image.height
                file.write(f'{label} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n')
