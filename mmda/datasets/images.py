"""Image files: their size and their pixels, both in the orientation in which OpenCV reads them."""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image

from mmda.errors import UserError

IMAGE_SUFFIXES = ('.jpg', '.jpeg', '.png', '.webp', '.tif', '.tiff', '.bmp')
MAX_PIXELS = 80_000_000

_FORMATS = ('JPEG', 'PNG', 'WEBP', 'TIFF', 'BMP')
_END_MARKS = {'JPEG': b'\xff\xd9', 'PNG': b'IEND'}
_JPEG_FORMATS = ('JPEG', 'MPO')
_EXIF_ORIENTATION = 0x0112
_ENCODER_OPTIONS: dict[str, dict] = dict(JPEG=dict(quality=95), WEBP=dict(lossless=True))
_PNG_TRAILER_BYTES = 2**16  # searched for an eXIf chunk that follows the pixels
_DECODING_ERRORS = OSError, SyntaxError, ValueError, EOFError, LookupError, TypeError, struct.error
_MAKE_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TO_8_BITS = 'Scale all images to 8 bits by one rule, and use that rule where the model runs too.'
_FEWEST_LEVELS = 64  # of 256; 14-bit data in 16-bit files spans 63
_TOO_LARGE = f'has more than {MAX_PIXELS:,} pixels. Scale it down or cut it into tiles.'


def image_size(path: str | Path) -> tuple[int, int]:
    """The (width, height) of `read_image`'s result, without decoding a sound file."""
    with open_image(path) as image:
        return _size(path, image)


def checked_size(path: str | Path) -> tuple[int, int]:
    """`image_size`, which for an image of more than 8 bits also makes sure that it can be used."""
    with open_image(path) as image:
        size, bits = _size(path, image), _bits(image)
    if bits > 8:
        read_image(path)
    return size


def read_image(path: str | Path, at_least: int | None = None) -> np.ndarray:
    """Decode to upright BGR, uint8 [H, W, 3]. Alpha is dropped.

    16 bits keep their top 8, as in the MMDetection loader that an exported model uses. An image
    that this would leave nearly flat is refused, and so are floats, which that loader cannot read.

    Args:
        at_least: Lets a JPEG be decoded at a smaller size, with sides of this many pixels or more.
    """
    with open_image(path) as image:
        bits = _bits(image)
        if bits > 16:
            raise UserError(f'{path}: has float, signed or 32-bit pixels. {_TO_8_BITS}')
        if at_least:
            image.draft(None, (at_least, at_least))
        if _needs_opencv(path, image):
            pixels = _decode_with_opencv(path)
        else:
            pixels = _decode_with_pillow(image)
    if bits == 16:
        _check_range(path, pixels)
    return pixels


def encode_image(pixels: np.ndarray, suffix: str) -> bytes:
    """Encode BGR ``pixels`` [H, W, 3] in the format of ``suffix``, without metadata."""
    format = Image.registered_extensions()[suffix.lower()]
    buffer = io.BytesIO()
    Image.fromarray(pixels[..., ::-1]).save(buffer, format, **_ENCODER_OPTIONS.get(format, {}))
    return buffer.getvalue()


def has_orientation_metadata(path: str | Path) -> bool:
    """Whether EXIF or XMP data makes some programs rotate or mirror the image."""
    with open_image(path) as image:
        return _has_orientation_metadata(path, image)


@contextmanager
def open_image(path: str | Path) -> Iterator[Image.Image]:
    """Open an image; whatever goes wrong with it, then or on decoding, is a `UserError`."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise UserError(f'{path}: {_TOO_LARGE}') from None
    except UserError:
        raise
    except _DECODING_ERRORS as error:
        is_unknown = isinstance(error, Image.UnidentifiedImageError)
        cause = 'not an image of 8 or 16 bits' if is_unknown else error
        raise UserError(f'{path}: cannot be read ({cause}). Copy it again, or remove it.') from None


def _size(path: str | Path, image: Image.Image) -> tuple[int, int]:
    if _needs_opencv(path, image):
        height, width = _decode_with_opencv(path).shape[:2]
        return width, height
    width, height = image.size
    sideways = _get_jpeg_orientation(image) in (5, 6, 7, 8)
    end_mark = _END_MARKS.get(image.format or '')
    if end_mark and end_mark not in _read_last_bytes(path, 16):
        image.load()  # cut short, or a camera's trailer follows: only decoding tells which
    return (height, width) if sideways else (width, height)


def _bits(image: Image.Image) -> int:
    if image.format == 'TIFF' and image.mode in ('I', 'F'):
        return 32
    # Pillow reads 16-bit colour as 8-bit, and only the decoder's settings show it.
    is_deep = image.mode.startswith('I') or ';16' in str(getattr(image, 'tile', ''))
    return 16 if is_deep and image.format in ('PNG', 'TIFF') else 8


def _check_range(path: str | Path, pixels: np.ndarray) -> None:
    low, high = np.percentile(pixels[::2, ::2], (0.01, 99.99))  # a sensor has a few hot pixels
    if high - low < _FEWEST_LEVELS:
        raise UserError(
            f'{path}: is a 16-bit image that uses only {low * 256:.0f} to {high * 256 + 255:.0f}, '
            f'and would be read as nearly flat. {_TO_8_BITS}'
        )


def _decode_with_pillow(image: Image.Image) -> np.ndarray:
    orientation = _get_jpeg_orientation(image)
    if orientation in _MAKE_UPRIGHT:
        image = image.transpose(_MAKE_UPRIGHT[orientation])
    if image.mode.startswith('I'):  # Pillow would clip 16-bit grey to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode != 'RGB':
        image = image.convert('RGB')
    pixels = np.frombuffer(bytearray(image.tobytes('raw', 'BGR')), np.uint8)
    return pixels.reshape(image.height, image.width, 3)


def _decode_with_opencv(path: str | Path) -> np.ndarray:
    import cv2  # slow to import, and few files need it

    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    if pixels is None:
        raise ValueError('OpenCV cannot decode it')
    return pixels


def _needs_opencv(path: str | Path, image: Image.Image) -> bool:
    """Whether the orientation depends on OpenCV's version, as it does outside JPEG."""
    return image.format not in _JPEG_FORMATS and _has_orientation_metadata(path, image)


def _has_orientation_metadata(path: str | Path, image: Image.Image) -> bool:
    if image.format == 'PNG' and b'eXIf' in _read_last_bytes(path, _PNG_TRAILER_BYTES):
        return True
    # The base method, because PNG's own decodes the whole file in search of a late tag.
    with suppress(*_DECODING_ERRORS):
        return Image.Image.getexif(image).get(_EXIF_ORIENTATION) in _MAKE_UPRIGHT
    return False


def _get_jpeg_orientation(image: Image.Image) -> int:
    """Return the orientation in a JPEG's EXIF block. Unlike Pillow, OpenCV ignores that in XMP."""
    if image.format in _JPEG_FORMATS and 'exif' in image.info:
        with suppress(*_DECODING_ERRORS):
            exif = Image.Exif()
            exif.load(image.info['exif'])
            return exif.get(_EXIF_ORIENTATION, 1)
    return 1


def _read_last_bytes(path: str | Path, count: int) -> bytes:
    with open(path, 'rb') as file:
        file.seek(max(os.fstat(file.fileno()).st_size - count, 0))
        return file.read()
