import os

import cv2
import numpy as np
import pytest
import torch
from mmcv.transforms import Compose, LoadImageFromFile
from PIL import Image, ImageOps

from mmda.datasets import (
    LabelledDataset,
    LoadImage,
    LoadResizedImage,
    read_images,
    read_labels,
    transforms,
)
from mmda.datasets.images import image_size
from mmda.datasets.pixel_cache import PixelCache
from mmda.errors import UserError
from tests.datasets.exports import SCENES, coco_document, contents, write_coco
from tests.miniatures import write_image

GREY = np.arange(24 * 40).reshape(24, 40).astype(np.uint8)
COLOUR = np.dstack([GREY, GREY[::-1], 255 - GREY])


def load(path):
    return LoadImage()(dict(img_path=str(path)))['img']


def save_turned(image, path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image.save(path, exif=exif, lossless=True)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv('MMDA_CACHE', str(tmp_path / 'cache'))
    monkeypatch.setattr('mmda.datasets.pixel_cache._KEEP_FREE_BYTES', 0)
    return tmp_path / 'cache'


@pytest.mark.parametrize('suffix', ['.png', '.tif'])
@pytest.mark.parametrize(
    'stored, rgb',
    [
        (GREY, np.dstack([GREY] * 3)),
        (GREY.astype(np.uint16) * 257, np.dstack([GREY] * 3)),
        (np.dstack([COLOUR, GREY]), COLOUR),
    ],
    ids=['grey', '16-bit', 'rgba'],
)
def test_any_mode_loads_as_bgr(tmp_path, suffix, stored, rgb):
    Image.fromarray(stored).save(tmp_path / f'a{suffix}')
    image = load(tmp_path / f'a{suffix}')
    assert image.dtype == np.uint8 and np.array_equal(image, rgb[..., ::-1])


@pytest.mark.parametrize('suffix', ['.png', '.jpg'])
def test_equals_the_stock_loader(tmp_path, suffix):
    path = str(tmp_path / f'a{suffix}')
    Image.fromarray(COLOUR).save(path)
    ours, stock = (
        kind(to_float32=True)(dict(img_path=path)) for kind in (LoadImage, LoadImageFromFile)
    )
    np.testing.assert_equal(ours, stock)
    assert ours['img'].dtype == np.float32


@pytest.mark.parametrize('suffix', ['.png', '.tif'])
@pytest.mark.parametrize('pixels', [GREY, COLOUR], ids=['grey', 'colour'])
def test_16_bits_load_as_an_exported_model_loads_them_or_are_refused(tmp_path, suffix, pixels):
    path = str(tmp_path / f'a{suffix}')
    cv2.imwrite(path, pixels.astype(np.uint16) * 250)
    stock = LoadImageFromFile()(dict(img_path=path))['img']
    assert np.abs(load(path).astype(int) - stock).max() <= 1
    cv2.imwrite(path, pixels.astype(np.uint16) * 64)  # a 14-bit sensor
    with pytest.raises(UserError, match='16-bit'):
        read_images(tmp_path)


@pytest.mark.parametrize('dtype', [np.float32, np.int32])
def test_pixels_that_an_exported_model_cannot_load_are_refused(tmp_path, dtype):
    Image.fromarray(GREY.astype(dtype)).save(tmp_path / 'a.tif')
    with pytest.raises(UserError, match='32-bit'):
        read_images(tmp_path)


@pytest.mark.parametrize('suffix', ['.png', '.jpg', '.webp', '.tif'])
@pytest.mark.parametrize('orientation', range(1, 9))
def test_exif_rotation_is_applied_and_the_size_agrees(tmp_path, suffix, orientation):
    path = tmp_path / f'a{suffix}'
    save_turned(Image.fromarray(COLOUR), path, orientation)
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))[..., ::-1]
    assert expected.shape[1::-1] == ((40, 24) if orientation < 5 else (24, 40))
    if suffix == '.webp':  # mmda follows OpenCV, whose older versions do not rotate WebP.
        expected = cv2.imread(str(path))
    assert np.array_equal(load(path), expected)
    assert image_size(path) == expected.shape[1::-1]


def test_boxes_of_a_rotated_image_are_those_of_the_upright_one(tmp_path):
    path = write_coco(tmp_path) / 'images/a.jpg'
    with Image.open(path) as image:
        save_turned(image.transpose(Image.Transpose.ROTATE_90), path, 6)
    assert contents(read_labels(tmp_path)) == SCENES


def test_a_trailer_after_the_jpeg_is_no_damage(tmp_path):
    write_image(tmp_path / 'a.jpg')
    with open(tmp_path / 'a.jpg', 'ab') as file:
        file.write(b'motion photo' * 10)
    assert image_size(tmp_path / 'a.jpg') == (128, 64)


@pytest.mark.parametrize('keep_ratio', [True, False])
def test_resized_load_equals_load_and_resize_cached_or_not(tmp_path, cache, keep_ratio):
    scenes = {'a.png': SCENES['a.jpg']}
    document = coco_document(scenes)
    document['images'][0].update(width=701, height=403)
    for annotation in document['annotations']:
        annotation['segmentation'] = [[10, 20, 90, 20, 50, 80]]
    write_image(write_coco(tmp_path / 'set', scenes, document) / 'images/a.png', size=(701, 403))
    labels = dict(type='LoadAnnotations', with_mask=True)
    size = dict(scale=(333, 250), keep_ratio=keep_ratio)

    def sample(*steps):
        item = LabelledDataset(
            str(tmp_path / 'set'), pipeline=[*steps, dict(type='PackDetInputs')]
        )[0]
        truth = item['data_samples'].gt_instances
        arrays = item['inputs'], truth.bboxes.tensor, torch.as_tensor(truth.masks.masks)
        return [array.numpy() for array in arrays], item['data_samples'].metainfo

    stock = sample(dict(type='LoadImageFromFile'), labels, dict(type='Resize', **size))
    for _ in ('cold', 'warm'):
        np.testing.assert_equal(sample(labels, dict(type='LoadResizedImage', **size)), stock)
        assert len(list(cache.rglob('*.npy'))) == 1


def test_cache_spares_decoding_until_the_file_changes(tmp_path, cache, monkeypatch):
    path = tmp_path / 'a.png'
    decoded, read = [], transforms.read_image
    monkeypatch.setattr(transforms, 'read_image', lambda path: decoded.append(1) or read(path))

    def pixel(scale=(60, 50)):
        return Compose([LoadResizedImage(scale)])(dict(img_path=str(path)))['img'][0, 0, 0]

    Image.new('L', (600, 500), 10).save(path)
    assert (pixel(), pixel(), len(decoded)) == (10, 10, 1)
    Image.new('L', (600, 500), 20).save(path)
    os.utime(path, (1, 1))
    assert (pixel(), pixel((30, 25)), len(decoded)) == (20, 20, 3)
    for file in cache.rglob('*.npy'):
        file.write_bytes(file.read_bytes()[:200])
    assert (pixel(), pixel(), len(decoded)) == (20, 20, 4)


@pytest.mark.parametrize('name, size', [('a.png', (128, 64)), ('a.jpg', (700, 400))])
def test_quick_images_are_not_cached(tmp_path, cache, name, size):
    write_image(tmp_path / name, size=size)
    assert LoadResizedImage((640, 640))(dict(img_path=str(tmp_path / name)))['img'].shape[1] == 640
    assert not cache.exists()


def test_cache_keeps_to_its_bound(cache):
    pixels = PixelCache(gigabytes=200_000 / 1e9)
    for number in range(600):
        pixels.put(str(number), np.full(1000, number % 256, np.uint8))
    assert 100_000 < sum(file.stat().st_size for file in cache.rglob('*.npy')) <= 200_000
    kept = {n: array for n in range(600) if (array := pixels.get(str(n))) is not None}
    assert all(array[0] == number % 256 for number, array in kept.items())


def test_cache_that_cannot_be_written_is_passed_over(tmp_path, cache):
    cache.write_text('a file is in the way')
    Image.new('L', (600, 500), 10).save(tmp_path / 'a.png')
    assert LoadResizedImage((60, 50))(dict(img_path=str(tmp_path / 'a.png')))['img'].mean() == 10


def test_pixel_cache_ignores_a_failed_write(tmp_path, monkeypatch):
    def fail_to_save(file, pixels):
        file.write(b'truncated')
        raise OSError(28, 'No space left on device')

    monkeypatch.setenv('MMDA_CACHE', str(tmp_path / 'cache'))
    monkeypatch.setattr('mmda.datasets.pixel_cache._KEEP_FREE_BYTES', 0)
    monkeypatch.setattr(np, 'save', fail_to_save)
    pixel_cache = PixelCache(gigabytes=1)
    pixel_cache.put('key', np.zeros(3))
    assert pixel_cache.get('key') is None
    assert [path.is_dir() for path in (tmp_path / 'cache/pixels').rglob('*')] == [True]
