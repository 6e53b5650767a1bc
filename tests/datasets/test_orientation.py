import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from mmda.datasets import read_labels
from mmda.datasets.images import image_size, read_image
from tests.datasets.exports import coco_document, write_coco

XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
# Boxes on an image that is stored as 128 x 64, and is 64 x 128 when upright.
UPRIGHT_ONLY, STORED_ONLY, AMBIGUOUS = (8, 90, 30, 120), (90, 8, 120, 30), (8, 8, 30, 30)


def create_image():
    noise = np.random.default_rng(0).integers(0, 256, (4, 8, 3), np.uint8)
    return Image.fromarray(cv2.resize(noise, (128, 64)))


def create_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def assert_equals_opencv(path):
    expected = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    assert image_size(path) == expected.shape[1::-1]
    assert np.abs(read_image(path).astype(int) - expected).mean() < 2


@pytest.mark.parametrize('suffix', ['jpg', 'png', 'webp', 'tif'])
@pytest.mark.parametrize('orientation', range(1, 9))
def test_exif_orientation_is_applied_as_by_opencv(tmp_path, suffix, orientation):
    create_image().save(tmp_path / f'a.{suffix}', exif=create_exif(orientation))
    assert_equals_opencv(tmp_path / f'a.{suffix}')


@pytest.mark.parametrize('suffix', ['jpg', 'png', 'webp', 'tif'])
def test_xmp_orientation_is_ignored_as_by_opencv(tmp_path, suffix):
    png_info = PngImagePlugin.PngInfo()
    png_info.add_itxt('XML:com.adobe.xmp', XMP.decode())
    create_image().save(tmp_path / f'a.{suffix}', xmp=XMP, pnginfo=png_info, tiffinfo={700: XMP})
    assert image_size(tmp_path / f'a.{suffix}') == (128, 64)
    assert_equals_opencv(tmp_path / f'a.{suffix}')


def test_png_exif_after_the_pixels_is_applied_as_by_opencv(tmp_path):
    create_image().save(buffer := io.BytesIO(), 'PNG')
    exif = create_exif(6).tobytes().removeprefix(b'Exif\0\0')
    checksum = struct.pack('>I', zlib.crc32(b'eXIf' + exif))
    chunk = struct.pack('>I', len(exif)) + b'eXIf' + exif + checksum
    (tmp_path / 'a.png').write_bytes(buffer.getvalue()[:-12] + chunk + buffer.getvalue()[-12:])
    assert_equals_opencv(tmp_path / 'a.png')


def write_rotated_export(root, boxes):
    """Write rotated photos, whose labels state the stored size."""
    scenes = {f'{index}.jpg': [('car', box)] for index, box in enumerate(boxes)}
    write_coco(root, scenes, coco_document(scenes))
    for name in scenes:
        create_image().save(root / 'images' / name, exif=create_exif(6))
    return root


@pytest.mark.parametrize(
    'boxes, other_size', [([UPRIGHT_ONLY, AMBIGUOUS], None), ([AMBIGUOUS], 'ignore')]
)
def test_upright_boxes_are_read_despite_a_swapped_size(tmp_path, boxes, other_size):
    data = read_labels(write_rotated_export(tmp_path, boxes), other_size=other_size)
    assert data.problems == []
    assert [(image.width, image.boxes[0].xyxy) for image in data.images] == [(64, b) for b in boxes]


@pytest.mark.parametrize('boxes', [[AMBIGUOUS], [STORED_ONLY], [UPRIGHT_ONLY, STORED_ONLY]])
def test_swapped_size_is_fatal_unless_the_boxes_are_shown_to_be_upright(tmp_path, boxes):
    problems = read_labels(write_rotated_export(tmp_path, boxes)).problems
    [message] = [problem.text for problem in problems if problem.fatal]
    assert 'EXIF' in message and 'stretch' not in message
    assert ("other_size='ignore'" in message) == (boxes == [AMBIGUOUS])
