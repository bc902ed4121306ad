"""Speech whose words are known: from Piper's voices, from eSpeak NG and from a person."""

import gzip
import re
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig
from sounds import Sound, decode

PIPER = ("en_US/ljspeech/medium", "en_US/john/medium", "en_GB/cori/high")
# Debian's packages of Allison Smith's prompts for Asterisk and of music from Opsound, both CC BY-SA 3.0.
PACKAGES = ("core-sounds-en", "core-sounds-en-g722", "moh-opsound-g722")


@dataclass
class Speech:
    """A sound and its words, with their starts and ends in seconds if those are known."""

    sound: Sound
    text: str
    times: list[tuple[float, float]] | None = None


@cache
def load_piper(name: str) -> PiperVoice:
    """One of Piper's voices, changed to tell the length of each phoneme."""
    stem = f"en/{name}/{name.replace('/', '-')}.onnx"
    files = [hf_hub_download("rhasspy/piper-voices", stem + end) for end in ("", ".json")]
    return PiperVoice.load(files[0], files[1], include_alignments=True)


def piper(name: str, sentence: str) -> Speech:
    """The same sound on every run."""
    settings = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    (chunk,) = load_piper(name).synthesize(sentence, settings, include_alignments=True)
    times: list[tuple[float, float]] = []
    now, is_in_word = 0.0, False
    for phoneme in chunk.phoneme_alignments:
        start, now = now, now + phoneme.num_samples / chunk.sample_rate
        is_sound = phoneme.phoneme not in "^$ .,?!"
        if is_sound:
            times.append((times.pop()[0] if is_in_word else start, now))
        is_in_word = is_sound
    form = ("-f", "s16le", "-ar", str(chunk.sample_rate), "-i", "-")
    sound = decode(*form, data=chunk.audio_int16_bytes)
    # Piper's phonemes join some short words, and then cannot be matched to the text.
    return Speech(sound, sentence, times if len(times) == len(sentence.split()) else None)


def espeak(sentence: str, voice: str) -> Speech:
    """A voice that sounds like a machine."""
    command = ["espeak-ng", "-v", voice, "-s", "145", "--stdout", sentence]
    wav = subprocess.run(command, capture_output=True, check=True).stdout
    return Speech(decode("-i", "-", data=wav), sentence)


def unpack_recordings(folder: Path) -> Path:
    """Fetch the packages, without installing them, and return their share folder."""
    if not (folder / "usr").exists():
        folder.mkdir(parents=True, exist_ok=True)
        names = [f"asterisk-{name}" for name in PACKAGES]
        subprocess.run(["apt-get", "download", *names], cwd=folder, check=True)
        for package in folder.glob("*.deb"):
            subprocess.run(["dpkg", "--extract", package, folder], check=True)
    return folder / "usr/share"


def prompts(share: Path) -> list[Speech]:
    """A person's sentences, without those that have signs whose reading is unknown."""
    listing = share / "doc/asterisk-core-sounds-en/core-sounds-en.txt.gz"
    lines = gzip.decompress(listing.read_bytes()).decode()
    found = re.findall(r"(?m)^([\w/-]+): ([A-Za-z\d ,.?!'-]+)$", lines)
    files = {share / f"asterisk/sounds/en_US_f_Allison/{name}.g722": text for name, text in found}
    usable = (item for item in files.items() if item[0].exists() and len(item[1].split()) >= 5)
    return [Speech(decode("-i", file), text) for file, text in usable]


def music(share: Path) -> list[Sound]:
    """Five instrumental pieces."""
    return [decode("-i", file) for file in sorted(share.glob("asterisk/moh/*.g722"))]
