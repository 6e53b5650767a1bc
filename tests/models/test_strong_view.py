from unittest import mock

import pytest
import torch
import torchvision.transforms.functional as TF
from mmdet.models import DetDataPreprocessor
from mmdet.structures import DetDataSample

from mmda.models.batch import Batch
from mmda.models.self_training import SelfTraining
from tests.models.common import PLAIN_VIEW

NORMALISED = dict(mean=[120, 110, 100], std=[50, 60, 70])
PREPROCESSORS = {
    'rgb': dict(NORMALISED, bgr_to_rgb=True),
    'bgr': NORMALISED,
    'raw': {},
}


def view_of(images, source=1, preprocessor='rgb', **options):
    """The strong view of RGB ``images`` in 0 to 255, as such images again; and the raw batch."""
    preprocessor = DetDataPreprocessor(**PREPROCESSORS[preprocessor])
    inputs = preprocessor({'inputs': [image.flip(0) for image in images]})['inputs']
    before = inputs.clone()
    batch = Batch(
        inputs,
        [DetDataSample(metainfo=dict(img_shape=i.shape[1:])) for i in images],
        source,
        source,
    )
    strong = SelfTraining(view={**PLAIN_VIEW, **options}).strong_view(batch, preprocessor, False)
    assert torch.equal(inputs, before)  # The teacher still needs them.
    pixels = strong * getattr(preprocessor, 'std', 1) + getattr(preprocessor, 'mean', 0)
    pixels = pixels if preprocessor._channel_conversion else pixels.flip(1)
    return [p[:, : i.shape[1], : i.shape[2]] for p, i in zip(pixels, images, strict=True)], strong


def photos(*sizes):
    """Of middling brightness, so that no change of colour clips them."""
    return [80 + 60 * torch.rand(3, *size) for size in sizes or [(20, 30), (31, 17)]]


def every_draw(value):
    return mock.patch.object(torch, 'rand', lambda *shape, device: torch.full(shape, value))


@pytest.mark.parametrize('preprocessor', PREPROCESSORS)
def test_with_everything_off_it_is_the_identity(preprocessor):
    images = photos()
    torch.testing.assert_close(view_of(images, 1, preprocessor)[0], images, rtol=0, atol=1e-3)


@pytest.mark.parametrize('preprocessor', PREPROCESSORS)
@pytest.mark.parametrize(('draw', 'factor'), [(0.0, 0.6), (0.75, 1.2)])
@pytest.mark.parametrize('grey', [0, 1])
def test_colours_change_as_in_torchvision(preprocessor, draw, factor, grey):
    images, expected = photos(), []
    for image in images:
        image = TF.adjust_contrast(TF.adjust_brightness(image / 255, factor), factor)
        expected.append(255 * TF.adjust_saturation(image, 0 if grey else factor))
    with every_draw(draw):
        found, _ = view_of(images, 1, preprocessor, jitter=0.4, grey=grey)
    torch.testing.assert_close(found, expected, rtol=0, atol=0.05)


def test_blur_is_a_gaussian_and_moves_nothing():
    images = photos((20, 30), (20, 30))
    with every_draw(0.5):
        found, _ = view_of(images, blur=1)
    expected = TF.gaussian_blur(torch.stack(images), 9, sigma=(0.1 + 2) / 2)
    inner = ..., slice(4, -4), slice(4, -4)
    torch.testing.assert_close(torch.stack(found)[inner], expected[inner], rtol=0, atol=1e-3)


def test_each_image_has_its_own_draws_at_the_stated_rates():
    images = photos((10, 10)) * 400
    found = torch.stack(view_of(images, grey=0.2, blur=0.5)[0])
    is_grey = (found[:, 0] - found[:, 1]).abs().amax((1, 2)) < 1e-2
    assert is_grey.float().mean().item() == pytest.approx(0.2, abs=0.06)
    blurred = (found[~is_grey] - images[0]).abs().amax((1, 2, 3)) > 1e-2
    assert blurred.float().mean().item() == pytest.approx(0.5, abs=0.1)


def test_whole_blocks_of_the_target_alone_are_blanked():
    _, strong = view_of(photos((62, 63), (62, 63)), mask_ratio=0.3, block=4)
    blank = (strong == 0).all(1)
    assert not blank[0].any()
    blocks = blank[1, ::4, ::4]
    assert torch.equal(blocks.repeat_interleave(4, 0).repeat_interleave(4, 1)[:62, :63], blank[1])
    assert blocks.float().mean().item() == pytest.approx(0.3, abs=0.08)


def test_padding_stays_blank_and_colours_stay_in_range():
    images = [255 * torch.rand(3, *size).round() for size in ((20, 30), (31, 17))]
    with every_draw(0.99):
        found, strong = view_of(images, jitter=0.4, blur=1)
    assert not strong[0, :, 20:].any() and not strong[1, :, :, 17:].any()
    assert all(image.min() > -1e-3 and image.max() < 255.001 for image in found)
