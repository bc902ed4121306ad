#!/usr/bin/env bash
# Makes the recordings in samples/. Needs espeak-ng and sox.
set -euo pipefail
cd "$(dirname "$0")/../samples"

# say FILE WORDS_PER_MINUTE TEXT [VOICE]
say() {
    # whisper-tiny understands this voice even at 8 kHz, unlike the default one.
    # Without dither (-D) every run gives the same bytes.
    espeak-ng -v "${4:-en-us+f2}" -s "$2" -z --stdout "$3" |
        sox -V1 -D -t wav - -r 16000 -c 1 -b 16 "$1" gain -3 rate pad 0.1 0.05
}

say turn-1.wav 140 "My favorite color is green. Please remember it."
say turn-2.wav 130 "What is my favorite color?"
say turn-3.wav 135 "Can you name a fruit with the same color?"
say word.wav 170 "Yes."
say spanish.wav 150 "Buenos días. Mañana vamos a visitar el museo." es
