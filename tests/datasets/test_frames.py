import tracemalloc

import cv2
import numpy as np
import pytest

from mmda.datasets.frames import Frames
from mmda.datasets.writers import open_writer
from mmda.errors import UserError
from tests.miniatures import CAR, write_image, write_text


def write_video(path, count):
    """Frame n has the grey level 10 n."""
    video = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*'MJPG'), 20, (64, 64))
    for number in range(count):
        video.write(np.full((64, 64, 3), 10 * number % 256, np.uint8))
    video.release()
    return path


def levels(frames):
    return {frame.name: round(frame.pixels.mean() / 10) for frame in frames}


def test_a_tree_gives_its_images_and_names_the_damaged(tmp_path, capsys):
    for name in ('a.jpg', 'a.png', 'cam/b.jpg'):
        write_image(tmp_path / name)
    write_text(tmp_path / 'bad.jpg', 'no image')
    assert [frame.name for frame in Frames(tmp_path)] == ['a.jpg', 'a_2.png', 'cam/b.jpg']
    assert str(tmp_path / 'bad.jpg') in capsys.readouterr().err
    both = Frames([tmp_path / 'a.jpg', tmp_path / 'cam'])
    assert [frame.name for frame in both] == ['a.jpg', 'cam/b.jpg']


def test_colliding_names_are_relative_to_the_common_ancestor(tmp_path):
    directories = [tmp_path / camera / 'images' for camera in ('cam1', 'cam2')]
    for directory in directories:
        write_image(directory / 'a.jpg')
    expected = ['cam1/images/a.jpg', 'cam2/images/a.jpg']
    assert [frame.name for frame in Frames(directories)] == expected
    assert [frame.name for frame in Frames([path / 'a.jpg' for path in directories])] == expected


def test_directory_yields_images_and_videos_and_skips_an_unreadable_video(tmp_path):
    write_image(tmp_path / 'a.jpg')
    write_text(tmp_path / 'bad.mp4', 'no video')
    write_video(tmp_path / 'clip.avi', 2)
    frames = Frames(tmp_path)
    assert [frame.name for frame in frames] == ['a.jpg', 'clip_000000.jpg', 'clip_000001.jpg']
    assert len(frames.skipped) == 1 and 'bad.mp4' in frames.skipped[0]


def test_stride_keeps_frame_indices_and_timestamps(tmp_path):
    frames = Frames(write_video(tmp_path / 'clip.avi', 10), every=4)
    assert levels(frames) == {f'clip_00000{n}.jpg': n for n in (0, 4, 8)}
    assert [frame.timestamp for frame in frames] == [0, 0.2, 0.4]
    assert (len(frames), frames.skipped) == (3, [])


def test_a_damaged_frame_is_named_and_the_rest_keep_their_numbers(tmp_path):
    file = write_video(tmp_path / 'clip.avi', 6)
    pieces = file.read_bytes().split(b'\xff\xd8')
    pieces[3] = bytes(pieces[3].index(b'00dc')) + pieces[3][pieces[3].index(b'00dc') :]
    file.write_bytes(b'\xff\xd8'.join(pieces))
    frames = Frames(file)
    assert levels(frames) == {f'clip_00000{n}.jpg': n for n in (0, 1, 3, 4, 5)}
    assert len(frames.skipped) == 1 and '1 of its 6 frames' in frames.skipped[0]


@pytest.mark.parametrize('name', ['absent.mp4', 'text.mp4', 'text.jpg', 'text.pdf'])
def test_nothing_to_read_is_refused(tmp_path, name):
    if name.startswith('text'):
        write_text(tmp_path / name, 'no pixels')
    with pytest.raises(UserError, match=name):
        list(Frames(tmp_path / name))


def test_memory_is_flat_on_a_video_ten_times_as_long(tmp_path):
    def peak(count):
        frames = Frames(write_video(tmp_path / f'{count}.avi', count))
        tracemalloc.start()
        with open_writer('coco', tmp_path / str(count), ['car']) as writer:
            for frame in frames:
                writer.add(frame, [CAR] * 30, [0] * 30, [0.5] * 30)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(1)  # the first frame imports the encoder
    assert peak(400) < 1.5 * peak(40)
