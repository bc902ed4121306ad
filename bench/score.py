"""Scores our transcripts of the clips from speech/clips.py beside those of unpatched whisper.cpp."""

import argparse
import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
TOLERANCE = 0.2


def words(text: str) -> list[str]:
    """Without case, punctuation or descriptions of sounds, and with single digits spelled out."""
    text = re.sub(r"[\[(*][\w -]{1,40}[\])*]", " ", text.lower()).replace("'", "")
    found = re.findall(r"\w+", text)
    return [DIGITS[int(word)] if re.fullmatch("[0-9]", word) else word for word in found]


def errors(said: str, heard: str) -> int:
    """The fewest words to change, add or remove."""
    guesses = words(heard)
    row = list(range(len(guesses) + 1))
    for index, word in enumerate(words(said), 1):
        above, row = row, [index]
        for place, guess in enumerate(guesses):
            row.append(min(above[place] + (word != guess), above[place + 1] + 1, row[-1] + 1))
    return row[-1]


def show_errors(truth: dict[str, Any], sides: list[dict[str, str]]) -> None:
    """Print a row for each group, with a column for each side's transcripts."""
    groups = defaultdict(list)
    for name in truth:
        groups[name.rsplit("-", 1)[0]].append(name)
    for group, names in groups.items():
        total = sum(len(words(truth[name]["text"])) for name in names)
        counts = [[errors(truth[name]["text"], side[name]) for name in names] for side in sides]
        cells = (
            f"{sum(count) / total:.1%} ({sum(count)})" if total else sum(map(bool, count))
            for count in counts
        )
        size = f"{total} words" if total else f"{len(names)} clips"
        print(f"{group:<14}{size:>12}", *(f"{cell:>14}" for cell in cells))


def show_times(truth: dict[str, Any], results: dict[str, Any]) -> None:
    """Print how many times are right, in the clips where we heard as many words as were said."""
    misses = []
    for name, result in results.items():
        heard = [word for segment in result["segments"] for word in segment["words"]]
        if len(heard) == len(truth[name]["times"] or []):
            pairs = zip(heard, truth[name]["times"] or [], strict=True)
            misses += [(word["start"] - start, word["end"] - end) for word, (start, end) in pairs]
    parts = {"starts": [0], "ends": [1], "both": [0, 1]}
    for what, sides in parts.items() if misses else []:
        right = sum(all(abs(miss[side]) <= TOLERANCE for side in sides) for miss in misses)
        print(f"{what} within 200 ms: {right / len(misses):.1%} of {len(misses)} words")


def output_of(*command: object) -> list[str]:
    """The lines that a program prints."""
    words = [str(word) for word in command]
    return subprocess.check_output(words, text=True, errors="replace").splitlines()


def main() -> None:
    """Transcribe one half of the set with both programs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="tuning or held-out")
    parser.add_argument("whisper", help="a model file")
    parser.add_argument("--command", default="bin/ggml-turns")
    parser.add_argument("--stock", default="../newest-bundle/bin/stock")
    options = parser.parse_args()
    truth = json.loads((options.folder / "truth.json").read_text())
    files = [options.folder / f"{name}.wav" for name in truth]

    command = (options.command, "transcribe", "--format", "json", "--whisper", options.whisper)
    results = dict(zip(truth, map(json.loads, output_of(*command, *files)), strict=True))
    stock = output_of(options.stock, "recordings", options.whisper, "", 0, 0, 1, "auto", *files)
    ours = {name: result["transcript"] for name, result in results.items()}
    peer = {name: line.partition("\t")[2] for name, line in zip(truth, stock, strict=True)}
    print(f"{'word errors, or clips with words':<26} {'ours':>8} {'whisper.cpp':>14}")
    show_errors(truth, [ours, peer])
    show_times(truth, results)


if __name__ == "__main__":
    main()
