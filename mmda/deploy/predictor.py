"""The one way to run a trained detector on images."""

import copy
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import cv2
import mmcv
import numpy as np
import torch
from mmdet.datasets.transforms import LoadImageFromNDArray
from mmengine import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.device import get_device
from mmengine.registry import DefaultScope
from numpy.typing import ArrayLike
from PIL import Image as PILImage
from PIL import ImageOps

from mmda.datasets import ImageRecord, LoadImage
from mmda.datasets.frames import Frame, Frames, is_video
from mmda.datasets.images import encode_image, read_image
from mmda.datasets.pipelines import get_input_size, type_name
from mmda.datasets.tiling import Tiling, crop_tile
from mmda.deploy import stock
from mmda.deploy.export import open_model, thresholds_of
from mmda.deploy.onnx.export import ALL_OUTPUTS, INPUT, open_session
from mmda.deploy.prediction import Prediction
from mmda.deploy.tile_merging import merge_tiles
from mmda.engine import Checkpoint
from mmda.engine.precision import prepare_model
from mmda.errors import UserError
from mmda.evaluation.boxes import Detections
from mmda.evaluation.thresholds import DEFAULT_THRESHOLD
from mmda.models.fast import FAST_TYPES, swap_types
from mmda.utils.progress import track_progress

# A file, a PIL image, or uint8 pixels in OpenCV's order: grey [H, W], BGR or BGRA [H, W, C].
Image = TypeVar('Image', bound=str | Path | ImageRecord | Frame | np.ndarray | PILImage.Image)
WINDOW_BYTES = 200_000_000  # Large frames end a window early.
# A CPU gains nothing from a batch that outgrows its caches.
BATCH_PIXELS = {'cpu': 250_000, 'cuda': 8_000_000}


def _to_path_or_pixels(image: Any) -> str | np.ndarray:
    """Return the file of ``image``, or its upright BGR pixels, uint8 [H, W, 3]."""
    if isinstance(image, Frame):
        return str(image.path) if image.pixels is None else image.pixels
    if isinstance(image, ImageRecord):
        return image.path
    if isinstance(image, str | os.PathLike):
        return str(Path(image).expanduser())
    if isinstance(image, PILImage.Image):
        if image.mode.startswith(('I', 'F')):
            raise UserError(f'A PIL image must have 8 bits per channel, not mode {image.mode!r}.')
        image = np.asarray(ImageOps.exif_transpose(image).convert('RGB'))[..., ::-1]
    if not isinstance(image, np.ndarray):
        raise UserError(f'An image is a path, a PIL image or an array, not {type(image).__name__}.')
    if image.dtype != np.uint8 or image.shape[2:] not in ((), (1,), (3,), (4,)) or image.ndim < 2:
        raise UserError(
            f'An image must be uint8 [H, W] or [H, W, C] with 1, 3 or 4 channels, not '
            f'{image.dtype} {image.shape}.'
        )
    if not image.size:
        raise UserError(f'An image must be uint8 and not empty, but its shape is {image.shape}.')
    pixels = np.atleast_3d(image)
    return np.ascontiguousarray(pixels.repeat(3, 2) if pixels.shape[2] == 1 else pixels[..., :3])


def _is_collection(source: Any) -> bool:
    """Whether ``source`` stands for any number of images: an iterable, a directory or a video."""
    if isinstance(source, str | os.PathLike):
        return Path(source).expanduser().is_dir() or is_video(os.fspath(source))
    return isinstance(source, Iterable) and not isinstance(source, np.ndarray | ImageRecord | Frame)


def _iterate_images(source: Any) -> Iterator[Any]:
    if not _is_collection(source):
        yield source
    elif isinstance(source, str | os.PathLike):
        yield from Frames(os.fspath(source))
    else:
        for item in source:
            yield from _iterate_images(item)


def build_fast_detector(model: dict, checkpoint: Checkpoint) -> Any:
    """Build a stock detector on the device, with its fast parts and without any mask head."""
    detector = stock.build_detector(swap_types(model, FAST_TYPES), checkpoint)
    if getattr(detector, 'with_mask', False) and hasattr(detector, 'roi_head'):
        detector.roi_head.mask_head = None
    prepare_model(detector.to(get_device()))
    return detector


class Predictor:
    """Detects in fp32, and gives boxes in the pixels of the original image.

    Args:
        detector: A stock or adaptive detector. It is left on its device and in its mode.
        pipeline: Its test pipeline.
        classes: The names of its outputs.
        thresholds: The score that a detection must reach: one, or one for each class.
        tiling: Detect on overlapping tiles, each of which goes through the pipeline as an image.
    """

    window_size = 16  # Images of one shape are looked for among this many in a row.

    def __init__(
        self,
        detector: Any,
        pipeline: Sequence[dict],
        classes: Sequence[str],
        thresholds: ArrayLike = DEFAULT_THRESHOLD,
        tiling: Tiling | None = None,
    ) -> None:
        self.tiling, self.input_size = tiling, get_input_size(pipeline)
        self.detector = detector
        self.classes = tuple(classes)
        self.thresholds = np.full(len(classes), thresholds, float)
        load, *steps = stock.stock_pipeline(Config({'test_pipeline': list(pipeline)}))
        options = {key: value for key, value in load.items() if key != 'type'}
        self._load_file, self._load_array = LoadImage(**options), LoadImageFromNDArray(**options)
        with DefaultScope.overwrite_default_scope('mmdet'):
            self._transform = Compose([s for s in steps if type_name(s) != 'LoadAnnotations'])

    @classmethod
    def open(cls, model: str | Path, config: str | Path | Config | None = None) -> 'Predictor':
        """Open a work dir, an export, a checkpoint or an ONNX file.

        A checkpoint needs ``config`` only if it holds none. torch uses the GPU, if there is one.
        """
        if Path(model).suffix.lower() == '.onnx':
            return OnnxPredictor(Path(model).expanduser())
        return cls.of(*open_model(model, config))

    @classmethod
    def of(cls, cfg: Config, checkpoint: Checkpoint) -> 'Predictor':
        """Build the predictor of a loaded config and checkpoint."""
        detector = build_fast_detector(stock.stock_model(cfg), checkpoint)
        classes = stock.class_names(cfg, checkpoint)
        thresholds, tiling = thresholds_of(cfg, classes), Tiling.from_settings(cfg.get('tiling'))
        return cls(detector, stock.stock_pipeline(cfg), classes, thresholds, tiling)

    def with_threshold(self, threshold: float) -> 'Predictor':
        """Return a predictor of the same model with one score threshold for all classes."""
        if not 0 <= threshold <= 1:
            raise UserError(f'--threshold {threshold}: use a score from 0 to 1.')
        predictor = copy.copy(self)
        predictor.thresholds = np.full(len(self.classes), threshold, float)
        return predictor

    def with_tile_size(self, tile_size: int) -> 'Predictor':
        """Return a predictor whose tiles have this longer side in pixels; 0 disables tiling."""
        predictor = copy.copy(self)
        predictor.tiling = None
        if tile_size:
            predictor.tiling = Tiling.from_longer_side(tile_size, self.input_size or (1, 1))
        return predictor

    def __call__(self, source: Any) -> Any:
        """Detect the objects that reach ``thresholds``.

        Args:
            source: A path, a PIL image, a uint8 array (grey, BGR or BGRA), a directory, a video, or
                a list of these.

        Returns:
            A ``Prediction`` for one image, and otherwise a list with one for each image or frame.

        Raises:
            UserError: If an image cannot be read. Only a directory's or a video's are skipped.
        """
        predictions = list(self.stream(source))
        return predictions if _is_collection(source) else predictions[0]

    def stream(self, source: Any) -> Iterator[Prediction]:
        """Yield the predictions of ``__call__`` one at a time, in constant memory."""
        items = self._load_images(_iterate_images(source), skipped_types=Frame)
        for image, detections in self._detect_loaded(items):
            stored: Any = _to_path_or_pixels(image)
            name = stored if isinstance(stored, str) else None
            if isinstance(image, Frame) and image.path:
                name = stored = image.path
            elif isinstance(image, Frame):  # A video's decoded frames would fill the memory.
                name, stored = image.name, encode_image(stored, '.jpg')
            timestamp = image.timestamp if isinstance(image, Frame) else None
            columns = vars(detections.above(self.thresholds))
            yield Prediction(
                **columns, classes=self.classes, name=name, image=stored, timestamp=timestamp
            )

    def detect(
        self, images: Iterable[Image], progress: str | None = None
    ) -> Iterator[tuple[Image, Detections]]:
        """Each image in turn with all its detections, under a bar with the title ``progress``.

        An image that cannot be read is named on stderr, and skipped.
        """
        if progress:
            images = track_progress(images, progress)
        return self._detect_loaded(self._load_images(images))

    def _load(self, image: Image) -> Any:
        """Return the pipeline's output or, if the image is to be tiled, its pixels."""
        if not self.tiling:
            return self.prepare(image)
        source = _to_path_or_pixels(image)
        return read_image(source) if isinstance(source, str) else source

    def _detect_loaded(
        self, items: Iterable[tuple[Image, Any]]
    ) -> Iterator[tuple[Image, Detections]]:
        if not self.tiling:
            yield from self._detect_prepared(items)
            return
        for image, pixels in items:
            tiles = self.tiling.compute_tiles(*pixels.shape[1::-1])
            crops = (crop_tile(pixels, tile) for tile in tiles)
            results = self._detect_prepared((crop, self.prepare(crop)) for crop in crops)
            yield image, merge_tiles([boxes for _, boxes in results], tiles, pixels.shape[1::-1])

    def _detect_prepared(
        self, items: Iterable[tuple[Image, dict]]
    ) -> Iterator[tuple[Image, Detections]]:
        window, held = [], 0
        for image, item in items:
            window.append((image, item))
            held += getattr(_to_path_or_pixels(image), 'nbytes', 0)
            if len(window) == self.window_size or held > WINDOW_BYTES:
                yield from self._in_order(window)
                window, held = [], 0
        yield from self._in_order(window)

    def prepare(self, image: Image) -> dict:
        """What the test pipeline makes of ``image``."""
        if isinstance(given := _to_path_or_pixels(image), str):
            loaded = self._load_file({'img_path': given})
        else:
            is_grey = self._load_array.color_type == 'grayscale'
            loaded = self._load_array({'img': mmcv.bgr2gray(given) if is_grey else given})
        height, width = loaded['img_shape'][:2]
        try:
            return self._transform({**loaded, 'scale_factor': (1.0, 1.0)})
        except cv2.error as error:  # Resizing has rounded a side to 0 pixels.
            name = getattr(image, 'path', None) or getattr(image, 'name', None) or 'An array'
            name = given if isinstance(given, str) else name
            raise UserError(f'{name}: {width} x {height} is too thin to resize.') from error

    def _load_images(
        self, images: Iterable[Image], skipped_types: type = object
    ) -> Iterator[tuple[Image, Any]]:
        """Yield each image with ``_load``'s result, skipping bad ones of ``skipped_types``."""
        for image in images:
            try:
                yield image, self._load(image)
            except UserError as error:
                if not isinstance(image, skipped_types):
                    raise
                print(f'Skipped: {error}', file=sys.stderr)

    def _in_order(self, window: Sequence[tuple[Image, dict]]) -> list[tuple[Image, Detections]]:
        found: dict[int, Detections] = {}
        for rows in self._batches([item for _, item in window]):
            found.update(zip(rows, self._detect([window[row][1] for row in rows]), strict=True))
        return [(image, found[row]) for row, (image, _) in enumerate(window)]

    def _batches(self, items: Sequence[dict]) -> Iterator[list[int]]:
        """Rows of one shape: padding to a neighbour's size would change an image's scores."""
        by_shape = defaultdict(list)
        for row, item in enumerate(items):
            by_shape[item['inputs'].shape[1:]].append(row)
        on_cpu = next(self.detector.parameters()).is_cpu
        for shape, rows in by_shape.items():
            size = max(1, BATCH_PIXELS['cpu' if on_cpu else 'cuda'] // shape.numel())
            yield from (rows[start : start + size] for start in range(0, len(rows), size))

    def _detect(self, items: Sequence[dict]) -> list[Detections]:
        with self._evaluating():
            samples = self.detector.test_step(pseudo_collate(items))
        return [Detections.of(sample.pred_instances) for sample in samples]

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        modes = {module: module.training for module in self.detector.modules()}
        device = next(self.detector.parameters()).device
        try:
            self.detector.eval()
            with torch.no_grad(), torch.autocast(device.type, enabled=False):
                yield
        finally:
            for module, mode in modes.items():
                module.training = mode


class OnnxPredictor(Predictor):
    """Runs a file of ``mmda export --onnx`` on the CPU, an image at a time."""

    window_size = 1

    def __init__(self, path: Path) -> None:
        self._session, metadata = open_session(path)
        self.classes, self.thresholds = tuple(metadata['classes']), np.array(metadata['thresholds'])
        self.input_size, self.tiling = (
            metadata['input_size'],
            Tiling.from_settings(metadata['tiling']),
        )

    def prepare(self, image: Image) -> dict:
        given = _to_path_or_pixels(image)
        return {INPUT: read_image(given) if isinstance(given, str) else given}

    def _batches(self, items: Sequence[dict]) -> Iterator[list[int]]:
        yield list(range(len(items)))

    def _detect(self, items: Sequence[dict]) -> list[Detections]:
        return [Detections(*self._session.run(ALL_OUTPUTS, item)) for item in items]
