"""Small videos with chosen timestamps, encoded with PyAV."""

import struct
from fractions import Fraction

import av
import numpy as np

# One second at 60 frames per second, then 4.8 seconds at 5.
VARIABLE_TIMESTAMPS = [*np.arange(60) / 60, *np.arange(5, 30) / 5]


def encode_video(
    path, timestamps, codec='libx264', rotation=0, audio_seconds=0, options=None, rate=25, gop=12
):
    """Write frames of 96 x 64 at ``timestamps``. Frame n has a red square and grey level 2 n."""
    path.parent.mkdir(parents=True, exist_ok=True)
    time_base = Fraction(1, rate if path.suffix in ('.avi', '.mpg') else 60_000)
    with av.open(str(path), 'w', options=options or {}) as container:
        stream = container.add_stream(codec, rate=rate)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = 96, 64, 'yuv420p'
        stream.time_base = encoder.time_base = time_base
        encoder.gop_size = gop
        if codec == 'mpeg4':  # Its default quantizer would merge adjacent grey levels.
            encoder.qmin, encoder.qmax = 1, 2
        if audio_seconds:
            audio = container.add_stream('pcm_s16le', rate=8000, layout='mono')
            for second in range(audio_seconds):
                samples = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), layout='mono')
                samples.sample_rate, samples.pts = 8000, 8000 * second
                container.mux(audio.encode(samples))
        for index, timestamp in enumerate(timestamps):
            rgb = np.full((64, 96, 3), 2 * index % 256, np.uint8)
            rgb[:16, :16] = 255, 0, 0
            frame = av.VideoFrame.from_ndarray(rgb, 'rgb24')
            frame.pts, frame.time_base = round(timestamp / time_base), time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    if rotation:
        _set_display_rotation(path, rotation)
    return path


def _set_display_rotation(path, degrees):
    """Write a counterclockwise rotation into a MOV track header, which older PyAV cannot."""
    content = bytearray(path.read_bytes())
    cos, sin = (round(2**16 * function(np.radians(degrees))) for function in (np.cos, np.sin))
    struct.pack_into('>5i', content, content.rindex(b'tkhd') + 44, cos, -sin, 0, sin, cos)
    path.write_bytes(content)
