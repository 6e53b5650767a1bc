import sys
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from mmda.datasets import DataArgument, frame_extraction, read_images
from mmda.datasets.frames import Frames
from mmda.datasets.video import VideoReader, VideoWriter
from mmda.errors import UserError
from mmda.workflows.video import extract_frames
from tests.miniatures import write_image, write_text
from tests.videos import VARIABLE_TIMESTAMPS, encode_video

TIMESTAMPS = np.arange(50) / 25


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setenv('MMDA_CACHE', str(tmp_path / 'cache'))


def assert_indices_match_pixels(frames):
    levels = [np.median(frame.pixels) for frame in frames]
    np.testing.assert_allclose(levels, [2 * frame.frame_index for frame in frames], atol=3)


def list_packets(path):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize(
    'name, codec',
    [
        *((f'a.{suffix}', 'libx264') for suffix in ('mp4', 'mkv', 'avi', 'ts', 'flv')),
        ('a.avi', 'mpeg4'),
        ('a.mpg', 'mpeg2video'),
        ('a.wmv', 'wmv2'),
        ('a.webm', 'libvpx'),
    ],
)
def test_timestamps_start_at_zero_and_follow_display_order(tmp_path, name, codec):
    reader = VideoReader(encode_video(tmp_path / name, TIMESTAMPS, codec))
    frames = list(reader.read_frames())
    # Small frames share a packet in MPEG-PS, and FFmpeg interpolates their timestamps.
    tolerance = 0.041 if name == 'a.mpg' else 1e-3
    assert [frame.timestamp for frame in frames] == pytest.approx(TIMESTAMPS, abs=tolerance)
    assert [frame.frame_index for frame in frames] == list(range(50))
    assert_indices_match_pixels(frames)
    assert (reader.duration, reader.constant_rate) == pytest.approx((2, 25), abs=1e-2)
    assert reader.damage is None


@pytest.mark.parametrize(
    'name, timestamps, options, expected_count',
    [
        ('variable.mkv', VARIABLE_TIMESTAMPS, {}, 85),
        ('long_audio.mkv', TIMESTAMPS, dict(audio_seconds=9), 50),
        ('late_start.mkv', TIMESTAMPS + 60, {}, 50),
        ('trimmed.mp4', TIMESTAMPS - 0.4, {}, 40),
        ('single_frame.mp4', [0], {}, 1),
        ('time_lapse.mkv', [0, 10, 20], {}, 3),
    ],
)
def test_intact_video_is_not_reported_as_damaged(
    tmp_path, name, timestamps, options, expected_count
):
    frames = Frames(encode_video(tmp_path / name, timestamps, **options))
    assert (len(list(iter(frames))), len(frames), frames.skipped) == (*[expected_count] * 2, [])


@pytest.mark.parametrize('name', ['a.mp4', 'a.mkv', 'a.avi'])
def test_truncated_video_yields_its_first_frames_and_is_reported(tmp_path, name):
    options = dict(movflags='faststart') if name == 'a.mp4' else None
    path = encode_video(tmp_path / name, TIMESTAMPS, options=options)
    position, size = list_packets(path)[24]
    path.write_bytes(path.read_bytes()[: position + size // 2])
    reader = VideoReader(path)
    assert len(list(reader.read_frames())) in (24, 25)
    assert 'truncated' in reader.damage


def test_frames_after_a_damaged_packet_keep_their_indices(tmp_path):
    path = encode_video(tmp_path / 'a.mp4', TIMESTAMPS, gop=1)
    content, (position, size) = bytearray(path.read_bytes()), list_packets(path)[20]
    content[position : position + size] = b'\xff' * size
    path.write_bytes(content)
    reader = VideoReader(path)
    frames = list(reader.read_frames())
    assert [frame.frame_index for frame in frames] == [*range(20), *range(21, 50)]
    assert_indices_match_pixels(frames)
    assert reader.damage == '1 of its 50 frames cannot be decoded'


def test_timestamps_of_concatenated_streams_keep_increasing(tmp_path):
    path = encode_video(tmp_path / 'a.ts', TIMESTAMPS)
    path.write_bytes(2 * path.read_bytes())
    reader = VideoReader(path)
    timestamps = [frame.timestamp for frame in reader.read_frames()]
    assert timestamps == pytest.approx(np.arange(100) / 25)
    assert (reader.duration, reader.damage) == (pytest.approx(4), None)


@pytest.mark.parametrize(
    'rotation, shape, red_corner',
    [
        (0, (64, 96), (0, 0)),
        (90, (96, 64), (-1, 0)),
        (-90, (96, 64), (0, -1)),
        (180, (64, 96), (-1, -1)),
    ],
)
def test_frames_are_upright(tmp_path, rotation, shape, red_corner):
    reader = VideoReader(encode_video(tmp_path / 'a.mov', TIMESTAMPS[:3], rotation=rotation))
    *_, frame = reader.read_frames()
    assert frame.pixels.shape[:2] == shape
    np.testing.assert_allclose(frame.pixels[red_corner], (0, 0, 255), atol=12)


@pytest.mark.parametrize(
    'timestamps, duration',
    [(VARIABLE_TIMESTAMPS, 6), ([0], 3), ([0, 600], 1200), (np.arange(20) / 1000, 0.02)],
)
def test_writer_keeps_timestamps_and_duration_in_a_browser_format(tmp_path, timestamps, duration):
    with closing(VideoWriter(tmp_path / 'a.mp4', Fraction(4, 3))) as writer:
        for index, timestamp in enumerate(timestamps):  # odd sizes, which change
            writer.write_frame(
                np.full((33 + 8 * (index > 5), 51, 3), (200, 40, 90), np.uint8), timestamp
            )
        writer.finish(duration)
    with av.open(str(tmp_path / 'a.mp4')) as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.codec_context.pix_fmt) == ('h264', 'yuv420p')
        assert stream.sample_aspect_ratio == Fraction(4, 3)
        frames = list(container.decode(stream))
        assert container.duration / 1e6 == pytest.approx(duration, abs=1e-3)
    assert [frame.time for frame in frames] == pytest.approx(timestamps, abs=1e-4)
    np.testing.assert_allclose(frames[-1].to_ndarray(format='rgb24')[9, 9], (200, 40, 90), atol=5)
    content = (tmp_path / 'a.mp4').read_bytes()
    assert content.index(b'moov') < content.index(b'mdat')


def test_missing_pyav_is_an_error_only_for_videos(tmp_path, monkeypatch):
    write_image(tmp_path / 'a.jpg')
    path = encode_video(tmp_path / 'a.mp4', [0])
    monkeypatch.setitem(sys.modules, 'av', None)
    assert len(Frames(tmp_path / 'a.jpg')) == 1
    with pytest.raises(UserError, match='pip install av'):
        Frames([tmp_path / 'a.jpg', path])


def extract_names(work_dir, *paths, **options):
    target = extract_frames(DataArgument.from_paths(*paths, **options), work_dir)
    return [Path(image.path).name for image in target.read_images().images]


@pytest.mark.parametrize('suffix', ['mp4', 'mkv'])
@pytest.mark.parametrize(
    'rate, stride', [(2, 1), (7.5, 2), (12.5, 2), (25, 5), (29.97, 6), (60, 12)]
)
def test_constant_rate_video_is_extracted_at_a_constant_stride(tmp_path, suffix, rate, stride):
    path = encode_video(tmp_path / f'clip.{suffix}', np.arange(30) / rate)
    expected = [f'clip_{index:06}.jpg' for index in range(0, 30, stride)]
    assert extract_names(tmp_path / 'work', path) == expected


def test_variable_rate_video_is_extracted_by_timestamps(tmp_path):
    path = encode_video(tmp_path / 'clip.mkv', VARIABLE_TIMESTAMPS)
    expected = [f'clip_{index:06}.jpg' for index in (*range(0, 60, 12), *range(60, 85))]
    assert extract_names(tmp_path / 'work', path) == expected


def test_header_frame_rate_of_a_browser_recording_is_ignored(tmp_path):
    timestamps = [(33 * index + index * 7 % 12) / 1000 for index in range(90)]
    path = encode_video(
        tmp_path / 'a.webm', timestamps, 'libvpx', options=dict(live='1'), rate=1000
    )
    assert len(extract_names(tmp_path / 'work', path)) == 15


@pytest.mark.parametrize('timestamps', [np.arange(100) / 25, VARIABLE_TIMESTAMPS])
def test_extraction_is_limited_to_max_frame_count(tmp_path, monkeypatch, timestamps):
    monkeypatch.setattr(frame_extraction, 'MAX_FRAME_COUNT', 10)
    assert len(extract_names(tmp_path / 'work', encode_video(tmp_path / 'a.mp4', timestamps))) == 10


@pytest.mark.parametrize(
    'pattern, expected',
    [
        (None, ['a.jpg', 'clip_000000.jpg', 'door_000000.jpg']),
        ('cam2/*', ['door_000000.jpg']),
        ('*.jpg', ['a.jpg']),
    ],
)
def test_target_directory_yields_its_images_and_videos_once(tmp_path, capsys, pattern, expected):
    write_image(tmp_path / 'site/a.jpg')
    encode_video(tmp_path / 'site/cam1/clip.mp4', TIMESTAMPS[:2])
    encode_video(tmp_path / 'site/cam2/door.mp4', TIMESTAMPS[:3])
    write_text(tmp_path / 'site/bad.mp4', 'no video')
    assert sorted(extract_names(tmp_path / 'work', tmp_path / 'site', pattern=pattern)) == expected
    assert ('bad.mp4' in capsys.readouterr().err) == (pattern is None)
    assert not (tmp_path / 'cache').exists()
    images = read_images(tmp_path / 'site', pattern).images
    assert sorted(Path(image.path).name for image in images) == expected
