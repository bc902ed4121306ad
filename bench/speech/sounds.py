"""Seeded sounds that are not speech, and what a room does to a voice. All are mono at 16 kHz."""

import subprocess
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

RATE = 16_000
Sound: TypeAlias = NDArray[np.float64]
Random: TypeAlias = np.random.Generator


def decode(*source: str | Path, data: bytes | None = None) -> Sound:
    """Whatever ffmpeg reads with these arguments."""
    output = ("-ar", str(RATE), "-ac", "1", "-f", "f64le", "-")
    command = ["ffmpeg", "-v", "error", *source, *output]
    result = subprocess.run(command, input=data, capture_output=True, check=True)
    return np.frombuffer(result.stdout, np.float64).copy()


def at_level(sound: Sound, decibels: float) -> Sound:
    """The sound with this mean power, against full scale."""
    return np.asarray(sound * 10 ** (decibels / 20) / np.sqrt(np.mean(sound**2)))


def add(sound: Sound, part: Sound, start: int) -> None:
    """Mix in as much of a part as fits."""
    sound[start : start + len(part)] += part[: len(sound) - start]


def band(sound: Sound, low: float, high: float) -> Sound:
    """What lies between two frequencies, with 12 dB less for each octave beyond."""
    frequencies = np.maximum(np.fft.rfftfreq(len(sound), 1 / RATE), 1)
    gain = ((1 + (low / frequencies) ** 4) * (1 + (frequencies / high) ** 4)) ** -0.5
    return np.fft.irfft(np.fft.rfft(sound) * gain, len(sound))


def hiss(random: Random, length: int) -> Sound:
    """White noise."""
    return random.normal(size=length)


def fan(random: Random, length: int) -> Sound:
    """A fan that changes its speed, with the hum of its motor."""
    speed = np.interp(np.arange(length), np.linspace(0, length, 4), random.uniform(1, 3, 4))
    hum = np.sin(2 * np.pi * np.cumsum(60 + 30 * speed) / RATE)
    return (band(hiss(random, length), 80, random.uniform(600, 3000)) + 0.1 * hum) * speed


def typing(random: Random, length: int) -> Sound:
    """Keys, some five a second."""
    sound, start = np.zeros(length), 0
    while (start := start + int(random.uniform(0.07, 0.35) * RATE)) < length:
        key = band(hiss(random, 900), random.uniform(300, 1200), 6000)
        add(sound, key * np.exp(-np.arange(900) / 130) * random.uniform(0.3, 1), start)
    return sound


def breath(random: Random, length: int) -> Sound:
    """Someone breathing near the microphone."""
    swell = np.sin(2 * np.pi * np.arange(length) / RATE / random.uniform(2.5, 4.5))
    return np.asarray(band(hiss(random, length), 300, 2500) * np.maximum(swell, 0) ** 2)


def melody(random: Random, length: int) -> Sound:
    """Plucked notes in the range of a voice."""
    sound, time = np.zeros(length), np.arange(RATE) / RATE
    for start in range(0, length, int(random.uniform(0.2, 0.4) * RATE)):
        pitch = 131 * 2 ** (random.choice([0, 4, 7, 9, 12, 16, 19]) / 12)
        note = sum(np.sin(2 * np.pi * pitch * partial * time) / partial for partial in range(1, 7))
        add(sound, note * np.exp(-4 * time), start)
    return sound


def from_afar(random: Random, voice: Sound) -> Sound:
    """A voice across a room: dull, and with as much echo as direct sound."""
    decay = np.exp(-np.arange(RATE // 2) / RATE * 6.9 / random.uniform(0.25, 0.6))
    echo = hiss(random, len(decay)) * decay
    echo /= np.linalg.norm(echo)
    echo[0] = 1
    return band(np.convolve(voice, echo)[: len(voice)], 100, random.uniform(1200, 3500))
