"""Video decoding and encoding with PyAV, by timestamps and not by a header's rate or count."""

from array import array
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmda.errors import UserError

VIDEO_SUFFIXES = (
    *('.mp4', '.m4v', '.mov', '.avi', '.mkv', '.webm', '.mpg', '.mpeg', '.wmv', '.ts'),
    *('.mts', '.m2ts', '.flv', '.3gp', '.ogv'),
)
_MIN_COMPLETE_FRACTION = 0.95  # of the container's declared duration
_MIN_REGULAR_FRACTION = 0.95  # of the duration, for the frame rate to count as constant
_DEFAULT_FRAME_DURATION = 0.04  # seconds, for a single frame that has no duration
_OUTPUT_TIME_BASE = Fraction(1, 90_000)
_BT601 = 6  # FFmpeg's AVCOL_SPC_SMPTE170M, the matrix with which PyAV converts RGB


class VideoFrame(NamedTuple):
    """Upright BGR pixels, uint8 [H, W, 3]. ``timestamp`` is in seconds from the first frame."""

    frame_index: int
    timestamp: float
    pixels: np.ndarray


class VideoReader:
    """Scans the packets of a video on construction, and decodes them in ``read_frames``.

    Attributes:
        frame_count: The number of video packets that are displayed.
        duration: Seconds from the first frame to the end of the last.
        constant_rate: Frames per second, measured from the timestamps; None if the rate varies.
        pixel_aspect_ratio: The width of an upright frame's pixel over its height.
        damage: What could not be decoded, or None. It is set at the end of ``read_frames``.

    Raises:
        UserError: If the file has no video frames.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = str(path)
        self.damage: str | None = None
        self._av = import_av()
        try:
            with self._av.open(self.path) as container:
                self._scan_packets(container)
        except (self._av.FFmpegError, OSError, ValueError) as error:
            cause = getattr(error, 'strerror', None) or error
            raise UserError(
                f'{path}: cannot be read as a video ({cause}). Copy it again, or convert it.'
            ) from None

    def read_frames(self, stride: int = 1, interval: float = 0.0) -> Iterator[VideoFrame]:
        """Yield every ``stride``-th frame, and at most one in each ``interval`` of seconds."""
        previous_bin = -1
        for frame_index, timestamp, frame in self._decode_frames():
            if frame_index % stride:
                continue
            if interval:
                time_bin = int(timestamp / interval + 1e-6)
                if time_bin == previous_bin:
                    continue
                previous_bin = time_bin
            quarter_turns = round(frame.rotation / 90)
            self.pixel_aspect_ratio = self._stored_aspect_ratio ** (-1 if quarter_turns % 2 else 1)
            pixels = np.rot90(frame.to_ndarray(format='bgr24'), quarter_turns)
            yield VideoFrame(frame_index, round(timestamp, 6), np.ascontiguousarray(pixels))

    def _scan_packets(self, container: Any) -> None:
        stream = container.streams.best('video')
        if stream is None or stream.codec_context is None:
            raise ValueError('it has no video stream that PyAV can decode')
        self._stream_index = stream.index
        self._stored_aspect_ratio = Fraction(stream.sample_aspect_ratio or 1)
        self.pixel_aspect_ratio = self._stored_aspect_ratio
        # AVI stores only decoding timestamps, which do not follow a reordered frame.
        self._has_frame_timestamps = container.format.name != 'avi'
        timestamps, container_end, video_end, is_corrupt = array('d'), 0.0, 0.0, False
        try:
            for packet in container.demux():
                ticks = packet.pts
                if ticks is None or not self._has_frame_timestamps:
                    ticks = packet.dts
                if ticks is None or not packet.size:
                    continue
                end = float((ticks + (packet.duration or 0)) * packet.time_base)
                container_end, is_corrupt = max(container_end, end), packet.is_corrupt
                if packet.stream.index == stream.index and not packet.is_discard:
                    timestamps.append(float(ticks * packet.time_base))
                    video_end = max(video_end, end)
        except self._av.FFmpegError:
            is_corrupt = True
        if not timestamps:
            raise ValueError('it has no frames')

        self._timestamps = np.sort(timestamps)
        intervals = np.diff(self._timestamps)
        self._last_frame_duration = max(video_end - self._timestamps[-1], 0.0)
        # A stream without frame durations gets those of its time base, often a millisecond.
        if len(intervals) and self._last_frame_duration < intervals.min() / 2:
            self._last_frame_duration = float(intervals[-1])
        self._last_frame_duration = float(self._last_frame_duration) or _DEFAULT_FRAME_DURATION
        self.frame_count = len(timestamps)
        self.duration = float(intervals.sum()) + self._last_frame_duration
        self.constant_rate = _measure_constant_rate(intervals)
        declared_duration = (container.duration or 0) / self._av.time_base
        covered_duration = container_end + intervals.max(initial=self._last_frame_duration)
        self._is_truncated = (
            is_corrupt or covered_duration < _MIN_COMPLETE_FRACTION * declared_duration
        )

    def _decode_frames(self) -> Iterator[tuple[int, float, Any]]:
        """Yield (frame_index, timestamp, frame). A damaged frame leaves a gap in the indices."""
        frame_index, decoded_count, error_count = -1, 0, 0
        timestamp, step, offset = 0.0, self._last_frame_duration, None
        for frame in self._decode_packets():
            if frame is None:
                error_count += 1
                continue
            frame_index = max(frame_index + 1, self._find_index(frame, decoded_count, error_count))
            stream_time = frame.time
            if stream_time is None or not self._has_frame_timestamps:
                stream_time = float(self._timestamps[min(frame_index, self.frame_count - 1)])
            if offset is None:
                offset = -float(self._timestamps[0]) if error_count else -stream_time
            elif stream_time + offset < timestamp:  # Concatenated streams restart their clock.
                offset = timestamp + step - stream_time
            step = stream_time + offset - timestamp or step
            timestamp = stream_time + offset
            decoded_count += 1
            yield frame_index, timestamp, frame
        self.duration = timestamp + self._last_frame_duration
        if not decoded_count:
            self.damage = 'no frame can be decoded'
        elif self._is_truncated:
            self.damage = f'is truncated after {self.duration:.2f} s'
        elif error_count:
            lost_count = max(error_count, self.frame_count - decoded_count)
            self.damage = f'{lost_count:,} of its {self.frame_count:,} frames cannot be decoded'

    def _find_index(self, frame: Any, decoded_count: int, error_count: int) -> int:
        """Return the frame's index in the undamaged video."""
        if error_count and self._has_frame_timestamps and frame.time is not None:
            return int(np.searchsorted(self._timestamps, frame.time - 1e-6))
        return decoded_count + error_count

    def _decode_packets(self) -> Iterator[Any]:
        """Yield the frames in display order, and None for each packet that cannot be decoded."""
        with self._av.open(self.path) as container:
            stream = container.streams[self._stream_index]
            # Frame threads report an error late, and drop the frames that are in flight at the end.
            if self._has_frame_timestamps and not self._is_truncated:
                stream.codec_context.thread_type = 'AUTO'
            has_keyframe = False  # A capture of a live stream may start before its first keyframe.
            for packet in self._demux_packets(container, stream):
                has_keyframe = has_keyframe or packet.is_keyframe
                try:
                    frames = stream.decode(packet)
                except self._av.FFmpegError:
                    frames = [None] if has_keyframe else []
                yield from frames

    def _demux_packets(self, container: Any, stream: Any) -> Iterator[Any]:
        """Yield the stream's packets, and then one that flushes the decoder."""
        with suppress(self._av.FFmpegError):  # _scan_packets has recorded it.
            # An empty packet marks a repeated frame, and would flush the decoder.
            yield from (packet for packet in container.demux(stream) if packet.size)
        flush_packet = self._av.Packet()
        flush_packet.time_base = stream.time_base
        yield flush_packet


class VideoWriter:
    """Encodes frames at arbitrary timestamps as H.264 in MP4, which browsers play.

    Call ``finish`` after the last frame, and ``close`` in any case. A failed write raises OSError.
    """

    def __init__(self, path: Path, pixel_aspect_ratio: Fraction = Fraction(1)) -> None:
        self._av = import_av()
        path.parent.mkdir(parents=True, exist_ok=True)
        self._container = self._av.open(str(path), 'w', 'mp4', options={'movflags': 'faststart'})
        # Without B-frames, packets are in display order, and the last one ends the video.
        self._stream = self._container.add_stream('h264', options={'bf': '0', 'preset': 'veryfast'})
        self._encoder = self._stream.codec_context
        self._encoder.pix_fmt = 'yuv420p'
        self._stream.time_base = self._encoder.time_base = _OUTPUT_TIME_BASE
        self._encoder.sample_aspect_ratio = pixel_aspect_ratio
        self._encoder.colorspace = _BT601
        self._last_pts = -1
        self._pending_packet: Any = None

    def write_frame(self, rgb: np.ndarray, timestamp: float) -> None:
        """Append ``rgb`` [H, W, 3] at ``timestamp`` seconds, scaled to the first frame's size."""
        height, width = rgb.shape[:2]
        rgb = np.pad(rgb, ((0, height % 2), (0, width % 2), (0, 0)), 'edge')  # yuv420p needs this
        frame = self._av.VideoFrame.from_ndarray(rgb, 'rgb24')
        if self._last_pts < 0:
            self._encoder.height, self._encoder.width = rgb.shape[:2]
            timestamp = 0.0
        self._last_pts = max(round(timestamp / _OUTPUT_TIME_BASE), self._last_pts + 1)
        frame.pts, frame.time_base = self._last_pts, _OUTPUT_TIME_BASE
        self._queue_packets(self._stream.encode(frame))

    def finish(self, duration: float) -> None:
        """Extend the last frame to ``duration`` seconds, and complete the file."""
        self._queue_packets(self._stream.encode(None))
        self._mux_pending_packet(round(duration / _OUTPUT_TIME_BASE))
        self._container.close()

    def close(self) -> None:
        """Release the file. It is incomplete unless ``finish`` has succeeded."""
        with suppress(self._av.FFmpegError):
            self._container.close()

    def _queue_packets(self, packets: list[Any]) -> None:
        for packet in packets:
            self._mux_pending_packet(packet.pts)
            self._pending_packet = packet

    def _mux_pending_packet(self, end_pts: int) -> None:
        if self._pending_packet is not None:
            self._pending_packet.duration = max(end_pts - self._pending_packet.pts, 1)
            self._container.mux(self._pending_packet)


def import_av() -> Any:
    """Return the PyAV module, which an installation with ``--no-deps`` may lack."""
    try:
        import av
    except ImportError as error:
        raise UserError(f'Videos need PyAV ({error}). Run: pip install av') from None
    return av


def _measure_constant_rate(intervals: np.ndarray) -> float | None:
    """Return the frame rate if nearly all of the duration consists of near-median ``intervals``."""
    if not intervals.any():
        return None
    median = np.median(intervals)
    regular_intervals = intervals[np.abs(intervals - median) < median / 2]
    if regular_intervals.sum() < _MIN_REGULAR_FRACTION * intervals.sum():
        return None
    return float(1 / regular_intervals.mean())
