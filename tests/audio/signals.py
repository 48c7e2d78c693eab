"""Signals and files for the audio tests."""

import io
import struct

import numpy as np
import pytest
import soundfile

from tests.operators.case import sample_of

RATE = 16_000
ID3 = b"ID3\x03\x00\x00\x00\x00\x01\x00" + bytes(128)
_SUBTYPE_GUID = bytes.fromhex("000000001000800000aa00389b71")


def tone(hz=440, samples=RATE, rate=RATE, level=0.5):
    return (level * np.sin(2 * np.pi * hz / rate * np.arange(samples))).astype(np.float32)


def babble(samples, channels=None, seed=0):
    """A few swelling tones over faint noise, as (samples,) or (samples, channels), within full scale."""
    generator = np.random.default_rng(seed)
    time = np.arange(samples)[:, None, None] / RATE
    pitch, swell, phase = generator.uniform((100, 2, 0), (3000, 9, 6), (channels or 1, 4, 3)).transpose(
        2, 0, 1
    )
    tones = (np.sin(2 * np.pi * pitch * time + phase) * (1.1 + np.sin(2 * np.pi * swell * time))).sum(axis=2)
    signal = (0.08 * tones + generator.normal(0, 0.01, tones.shape)).astype(np.float32)
    return signal if channels else signal[:, 0]


def clip(array, rate=RATE, **info):
    return sample_of({"audio": array}, sample_rate=rate, **info)


def encoded(signal, format, subtype=None, rate=RATE, **options):
    file = io.BytesIO()
    soundfile.write(file, signal, rate, subtype, format=format, **options)
    return file.getvalue()


def mp3_frames(signal, **options):
    """An MP3 without the first frame, which states its length, and the samples in the others."""
    data = encoded(signal, "MP3", **options)
    start = max(data.find(b"Xing", 0, 50), data.find(b"Info", 0, 50))
    frames, _ = struct.unpack_from(">II", data, start + 8)
    return data[data.index(b"\xff\xf3", start + 140) :], frames * 576


def by_ffmpeg(signal, container, codec, rate=RATE, *, film=False, muxing=None, **options):
    """A file of (samples, 1 or 2), or with no sound for `None`. A `film` has a video track before that."""
    av, file = pytest.importorskip("av"), io.BytesIO()
    with av.open(file, "w", container, container_options=muxing) as writer:
        frames = []
        if film:
            track = writer.add_stream("libvpx" if container == "webm" else "mpeg4", 10, width=16, height=16)
            frames.append((track, av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))))
        if signal is not None:
            layout = ("mono", "stereo")[signal.shape[1] - 1]
            track = writer.add_stream(codec, rate, {"strict": "experimental"} | options, layout=layout)
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(signal.T), "fltp", layout)
            frame.sample_rate, frame.pts = rate, 0
            frames.append((track, frame))
        for track, frame in frames:
            writer.mux(track.encode(frame) + track.encode(None))
    return file.getvalue()


def with_times(data, change):
    """An Ogg file whose pages state `change(time)` where they stated a time after 0."""
    pages = [bytearray(b"OggS" + rest) for rest in data.split(b"OggS")[1:]]
    for page in pages:
        (time,), checksum = struct.unpack_from("<q", page, 6), 0
        if time <= 0 or change(time) == time:
            continue
        page[6:14], page[22:26] = struct.pack("<q", change(time)), bytes(4)
        for byte in page:
            checksum ^= byte << 24
            for _ in range(8):
                checksum = checksum << 1 ^ (0x104C11DB7 if checksum >> 31 else 0)
        page[22:26] = struct.pack("<I", checksum)
    return b"".join(pages)


def chunk(name, body):
    return name + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)


def wav_file(
    signal, kind="s16", *, extensible=False, before=b"", after=b"", size=None, rate=RATE, codec=None
):
    """A WAV put together byte by byte. `size` stands in for both of its sizes."""
    bits, channels = int(kind[1:]), signal.shape[1] if signal.ndim > 1 else 1
    if kind[0] == "f":
        samples = signal.astype(f"<f{bits // 8}").tobytes()
    else:
        values = np.rint(signal.astype(np.float64) * 2 ** (bits - 1)).astype("<i8") + (
            128 if kind == "u8" else 0
        )
        samples = values.reshape(-1, 1).view(np.uint8)[:, : bits // 8].tobytes()
    codec = codec or (3 if kind[0] == "f" else 1)
    frame = channels * bits // 8
    form = struct.pack("<HHIIHH", 0xFFFE if extensible else codec, channels, rate, rate * frame, frame, bits)
    if extensible:
        form += struct.pack("<HHIH", 22, bits, 0, codec) + _SUBTYPE_GUID
    data = chunk(b"data", samples) if size is None else b"data" + struct.pack("<I", size) + samples
    body = b"WAVE" + before + chunk(b"fmt ", form) + before + data + after
    return b"RIFF" + struct.pack("<I", len(body) if size is None else size) + body


def level_db(signal):
    return 10 * np.log10(np.mean(np.square(signal, dtype=np.float64)) + 1e-30)


def pitch_of(signal, rate):
    return np.abs(np.fft.rfft(signal * np.hanning(len(signal)))).argmax() * rate / len(signal)
