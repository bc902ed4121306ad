"""Makes the seeded clips on which transcription is scored, and ten minutes of speech to time.

usage: clips.py FOLDER
It needs ffmpeg, espeak-ng, apt-get and the packages in requirements.txt. The clips in held-out/
share no sentence and no piece of music with those in tuning/, and must never be used for tuning.
"""

import json
import sys
import wave
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import sounds
import voices
from sounds import RATE, Random, Sound, at_level
from voices import Speech

CLIPS_IN_A_GROUP = 12
VOICE_LEVEL, ROOM_LEVEL = -26, -65
Noise = Callable[[Random, int], Sound]


@dataclass
class Maker:
    """What one half of the set is made from."""

    random: Random
    sentences: list[str]
    prompts: list[Speech]
    pieces: list[Sound]

    def piper(self) -> Speech:
        """Any sentence in any of Piper's voices."""
        return voices.piper(self.random.choice(voices.PIPER), self.random.choice(self.sentences))

    def person(self) -> Speech:
        """A recorded sentence."""
        return self.prompts[int(self.random.integers(len(self.prompts)))]

    def machine(self) -> Speech:
        """Any sentence from eSpeak NG."""
        voice = self.random.choice(["en-us", "en-us+f2", "en-gb"])
        return voices.espeak(self.random.choice(self.sentences), voice)

    def anyone(self) -> Speech:
        """Mostly Piper."""
        return self.piper() if self.random.random() < 0.7 else self.person()

    def music(self, random: Random, length: int) -> Sound:
        """A part of a recorded piece, or now and then a made one."""
        if random.random() < 0.3:
            return sounds.melody(random, length)
        piece = self.pieces[random.integers(len(self.pieces))]
        return piece[random.integers(len(piece) - length) :][:length]

    def talk(self, voice: Callable[[], Speech], pause: float = 1, lead: float = 0.5) -> Speech:
        """Two sentences, with up to these seconds between them and around them."""
        parts, start = [voice(), voice()], self.random.uniform(lead / 2, lead)
        sound, times = np.zeros(0), []
        for part, silence in zip(parts, (self.random.uniform(pause / 2, pause), 1), strict=True):
            sound = np.pad(sound, (0, int(start * RATE) - len(sound)))
            sound = np.concatenate([sound, at_level(part.sound, VOICE_LEVEL)])
            times += [(start + begin, start + end) for begin, end in part.times or []]
            start = len(sound) / RATE + silence
        text, is_timed = " ".join(part.text for part in parts), all(part.times for part in parts)
        return Speech(np.pad(sound, (0, int(pause * RATE))), text, times if is_timed else None)

    def over(self, speech: Speech, noise: Noise, least: float, most: float) -> Speech:
        """With a noise that is between these decibels below the voice."""
        level = VOICE_LEVEL - self.random.uniform(least, most)
        speech.sound += at_level(noise(self.random, len(speech.sound)), level)
        return speech

    def distant(self) -> Speech:
        """Across a room, and 15 to 35 dB quieter."""
        speech = self.talk(self.anyone)
        speech.sound = at_level(sounds.from_afar(self.random, speech.sound), VOICE_LEVEL)
        speech = self.over(speech, sounds.hiss, 15, 30)
        return Speech(speech.sound * 10 ** (-self.random.uniform(15, 35) / 20), speech.text)

    def after_music(self) -> Speech:
        """With a musical opening."""
        speech = self.talk(self.anyone, lead=35)
        opening = max(0, int(np.flatnonzero(speech.sound)[0]) - RATE // 4)
        speech.sound[:opening] += at_level(self.music(self.random, opening), VOICE_LEVEL)
        return speech

    def only(self, noise: Noise) -> Speech:
        """No speech."""
        sound = noise(self.random, int(self.random.uniform(3, 12) * RATE))
        return Speech(at_level(sound, self.random.uniform(-50, -22)), "")

    def groups(self) -> dict[str, Callable[[], Speech]]:
        """How to make a clip of each group."""
        return {
            "piper": lambda: self.talk(self.piper),
            "person": lambda: self.talk(self.person),
            "espeak": lambda: self.talk(self.machine),
            "hiss": lambda: self.over(self.talk(self.anyone), sounds.hiss, 0, 10),
            "fan": lambda: self.over(self.talk(self.anyone), sounds.fan, 0, 10),
            "music": lambda: self.over(self.talk(self.anyone), self.music, 3, 12),
            "typing": lambda: self.over(self.talk(self.anyone), sounds.typing, 0, 10),
            "distance": self.distant,
            "silence": lambda: self.talk(self.anyone, pause=16, lead=10),
            "opening": self.after_music,
            "only-hiss": lambda: self.only(sounds.hiss),
            "only-fan": lambda: self.only(sounds.fan),
            "only-typing": lambda: self.only(sounds.typing),
            "only-breath": lambda: self.only(sounds.breath),
            "only-music": lambda: self.only(self.music),
        }

    def in_room(self, speech: Speech) -> Speech:
        """With the faint noise that any microphone has."""
        floor = min(ROOM_LEVEL, 20 * np.log10(np.abs(speech.sound).max()) - 50)
        speech.sound += at_level(sounds.fan(self.random, len(speech.sound)), floor)
        return speech


def write(folder: Path, clips: dict[str, Speech]) -> None:
    """Write each clip as 16-bit WAV, and all that is known of them as truth.json."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, speech in clips.items():
        with wave.open(str(folder / f"{name}.wav"), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes(np.round(np.clip(speech.sound, -1, 1) * 32767).astype("<i2").tobytes())
    truth = {name: {"text": speech.text, "times": speech.times} for name, speech in clips.items()}
    (folder / "truth.json").write_text(json.dumps(truth, indent=1))


def ten_minutes(random: Random, prompts: list[Speech]) -> Speech:
    """One person, with short pauses and no sentence twice."""
    parts, text = [], []
    for index in random.permutation(len(prompts)):
        parts += [prompts[index].sound, np.zeros(int(random.uniform(0.1, 0.5) * RATE))]
        text.append(prompts[index].text)
        if sum(map(len, parts)) >= 600 * RATE:
            return Speech(np.concatenate(parts), " ".join(text))
    raise SystemExit("the recordings last less than ten minutes")


def main(folder: Path) -> None:
    """Make both halves, and the long recording."""
    share = voices.unpack_recordings(folder / "packages")
    sentences = Path(__file__).with_name("sentences.txt").read_text().splitlines()
    prompts, pieces = voices.prompts(share), voices.music(share)
    short = [prompt for prompt in prompts if len(prompt.sound) < 8 * RATE]
    for half, name in enumerate(("tuning", "held-out")):
        own = (sentences[half::2], short[half::2], pieces[half::2])
        maker = Maker(np.random.default_rng(half), *own)
        clips = {
            f"{group}-{index}": maker.in_room(make())
            for group, make in maker.groups().items()
            for index in range(CLIPS_IN_A_GROUP)
        }
        write(folder / name, clips)
    write(folder / "long", {"long-0": ten_minutes(np.random.default_rng(2), prompts)})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
