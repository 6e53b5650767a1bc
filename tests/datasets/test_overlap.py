"""The val guard finds copies of an image, and nothing that only looks like it."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from mmda.datasets import overlap
from mmda.datasets.overlap import refuse_scoring_trained
from mmda.errors import UserError


def scene(car_at=100, noise=0):
    """A fixed camera's frame: a smooth background, a small car, and the sensor's noise."""
    blobs = np.random.default_rng(0).integers(30, 160, (12, 16, 3), dtype=np.uint8)
    image = Image.fromarray(blobs).resize((320, 240), Image.Resampling.BICUBIC)
    ImageDraw.Draw(image).rectangle((car_at, 120, car_at + 20, 132), 'white')
    grain = np.random.default_rng(noise).normal(0, 3, (240, 320, 1))
    return Image.fromarray((np.asarray(image) + grain).clip(0, 255).astype(np.uint8))


def guard(folder, image, name='b.jpg', quality=90):
    scene().save(folder / 'a.jpg', quality=90)
    image.save(folder / name, quality=quality)
    refuse_scoring_trained([str(folder / 'a.jpg')], [str(folder / name)], 'train', 'val')


@pytest.mark.parametrize(
    'size, name, quality',
    [
        ((320, 240), 'b.jpg', 90),
        ((320, 240), 'b.jpg', 60),
        ((320, 240), 'b.png', 0),
        ((160, 120), 'b.jpg', 80),
        ((416, 416), 'b.webp', 80),
    ],
)
def test_copies_are_refused(tmp_path, size, name, quality):
    with pytest.raises(UserError, match='1 of the 1 images of val'):
        guard(tmp_path, scene().resize(size), name, quality)


@pytest.mark.parametrize(
    'image, quality',
    [
        (Image.blend(scene(), Image.new('RGB', (320, 240), (200,) * 3), 0.1), 80),
        (scene(car_at=102, noise=1), 80),
        (scene(car_at=101), 90),
        (scene(noise=1), 90),
    ],
    ids=['thin fog', 'next frame', 'next frame, saved alike', 'still frame, saved alike'],
)
def test_like_images_pass(tmp_path, image, quality):
    guard(tmp_path, image, quality=quality)


def test_large_sets_decode_only_images_with_like_names(tmp_path, monkeypatch):
    monkeypatch.setattr(overlap, '_DECODE_ALL_BYTES', 0)
    guard(tmp_path, scene(), 'b.png')
    with pytest.raises(UserError, match='a_jpg.rf.12.png'):
        guard(tmp_path, scene(), 'a_jpg.rf.12.png')
