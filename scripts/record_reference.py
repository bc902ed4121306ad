"""Record what transformers makes of the test models, for tests/suite/real/conversion.rs.

Needs numpy, torch and transformers. Run it from the repository root:

    python scripts/record_reference.py llm > tests/data/smollm2_reference.json
    python scripts/record_reference.py llama3 > tests/data/llama3_style_reference.json
    python scripts/record_reference.py templates > tests/data/template_reference.json
    python scripts/record_reference.py whisper samples/*.wav > tests/data/whisper_reference.json

Weights are rounded to f16, as the converter stores them. Arithmetic is f32, on the CPU.
"""

import argparse
import json
import shutil
import tempfile
import wave
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import transformers

LLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
WHISPER = "openai/whisper-tiny"
REPLY_TOKENS = 24
SAMPLE_RATE = 16_000

QUESTIONS = [
    "What is the capital of France?",
    "Write a Python function that adds two numbers.",
    "What is 1234 + 4321?",
    "Translate to English: Où est la bibliothèque, s'il vous plaît ?",
    "What does 你好 mean?",
    "Describe this emoji: 🦀",
]

# Each probes a place where pre-tokenizers differ.
TEXTS = [
    "Hello, world!",
    "I'm sure they'LL say it's John's; we've won.",
    "In 2024, 3.14159 was 1,000,000 times x86_64.",
    "  leading,   inner and trailing spaces   ",
    "aligned   1    22",
    "tabs\tand\r\nline ends\n\n\n    indented\n",
    "naïve café Straße Ångström e\u0301",
    "Привет, мир! שלום עולם مرحبا ١٢٣",
    "日本語のテキストと中文，한국어",
    "👩\u200d👩\u200d👧 🇫🇷 ✨ ½ ²",
    'fn main() { println!("{:?}", &v[0..=1]); } // ok?!',
]

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BOS = "<|endoftext|>"
TEXT_PIECE = {"Sequence": {"id": "A", "type_id": 0}}

# Llama 3 is gated and large, so SmolLM2 stands in for it with its rope scaling, pre-tokenizer
# and leading token. Each edit is a file, a JSON pointer and the new value.
LLAMA3_EDITS: list[tuple[str, str, Any]] = [
    (
        "config.json",
        "/rope_scaling",
        {
            "rope_type": "llama3",
            "factor": 4.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 128,
        },
    ),
    ("tokenizer.json", "/model/ignore_merges", True),
    (
        "tokenizer.json",
        "/pre_tokenizer/pretokenizers",
        [
            {
                "type": "Split",
                "pattern": {"Regex": LLAMA3_WORDS},
                "behavior": "Isolated",
                "invert": False,
            },
            {
                "type": "ByteLevel",
                "add_prefix_space": False,
                "trim_offsets": True,
                "use_regex": False,
            },
        ],
    ),
    (
        "tokenizer.json",
        "/post_processor",
        {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": BOS, "type_id": 0}}, TEXT_PIECE],
            "pair": [TEXT_PIECE, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {BOS: {"id": BOS, "ids": [0], "tokens": [BOS]}},
        },
    ),
]


def load_at_f16(model_class: Any, name: str) -> Any:
    """Load a model whose matrices hold exactly the values that f16 can."""
    model = model_class.from_pretrained(name, dtype="float32").eval()
    for parameter in model.parameters():
        if parameter.dim() > 1:
            parameter.data = parameter.data.half().float()
    return model


def load_edited_llm(edits: list[tuple[str, str, Any]]) -> tuple[Any, Any]:
    """The tokenizer and the model, from a copy of the checkpoint with `edits` made."""
    snapshot = huggingface_hub.snapshot_download(LLM, allow_patterns=["*.json", "*.safetensors"])
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(snapshot, folder, dirs_exist_ok=True)
        for name, pointer, value in edits:
            path = Path(folder, name)
            node = document = json.loads(path.read_bytes())
            *parents, key = pointer.split("/")[1:]
            for parent in parents:
                node = node[parent]
            node[key] = value
            path.write_text(json.dumps(document))
        # This class follows tokenizer.json. AutoTokenizer in transformers 5 swaps in
        # GPT-2's pre-tokenizer, which splits the spaces before a digit differently.
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
        return tokenizer, load_at_f16(transformers.AutoModelForCausalLM, folder)


def record_llm(edits: list[tuple[str, str, Any]]) -> dict[str, Any]:
    """Token ids of the texts, and the greedy reply to each question."""
    tokenizer, model = load_edited_llm(edits)
    replies = []
    for question in QUESTIONS:
        prompt = tokenizer.apply_chat_template(
            [{"role": "user", "content": question}],
            add_generation_prompt=True,
            tokenize=False,
        )
        inputs = tokenizer(prompt, return_tensors="pt")
        output = model.generate(**inputs, do_sample=False, max_new_tokens=REPLY_TOKENS)
        prompt_ids = inputs.input_ids[0].tolist()
        reply_ids = output[0, len(prompt_ids) :].tolist()
        replies.append(
            {
                "prompt": prompt,
                "prompt_ids": prompt_ids,
                "reply": tokenizer.decode(reply_ids),
                "reply_ids": reply_ids,
            }
        )
    texts = [{"text": text, "ids": tokenizer.encode(text)} for text in TEXTS]
    return {"model": LLM, "edits": edits, "texts": texts, "replies": replies}


def record_templates() -> dict[str, Any]:
    """Token ids from each of our templates, which use the Jinja of a family of models."""
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(LLM)
    turns = [
        {"role": "system", "content": " Be brief. "},
        {"role": "user", "content": "Où est 你好?\n"},
        {"role": "assistant", "content": "<think>hm</think>\n\nHere. "},
        {"role": "user", "content": "Why <b>&</b> {{ so }}?"},
    ]
    prompts = []
    for path in sorted(Path("tests/data/templates").glob("*.jinja")):
        for messages, reasoning in ((turns, True), (turns[3:], False)):
            ids = tokenizer.apply_chat_template(
                messages,
                chat_template=path.read_text(),
                add_generation_prompt=True,
                enable_thinking=reasoning,
                return_dict=False,
            )
            case = {"style": path.stem, "messages": messages, "reasoning": reasoning}
            prompts.append({**case, "ids": ids})
    return {"model": LLM, "prompts": prompts}


def read_samples(path: Path) -> Any:
    """The samples of a 16 kHz, 16-bit mono WAV file, between -1 and 1."""
    with wave.open(str(path)) as file:
        layout = (file.getframerate(), file.getsampwidth(), file.getnchannels())
        if layout != (SAMPLE_RATE, 2, 1):
            raise SystemExit(f"{path} is not 16 kHz, 16-bit mono")
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768


def record_whisper(recordings: list[Path]) -> dict[str, Any]:
    """The greedy English transcript of each recording."""
    processor: Any = transformers.WhisperProcessor.from_pretrained(WHISPER)
    model = load_at_f16(transformers.WhisperForConditionalGeneration, WHISPER)
    transcripts = []
    for path in recordings:
        inputs = processor(read_samples(path), sampling_rate=SAMPLE_RATE, return_tensors="pt")
        # whisper.cpp decodes with timestamps, which can change the words around them.
        output = model.generate(**inputs, language="en", do_sample=False, return_timestamps=True)
        text = processor.tokenizer.decode(output[0], skip_special_tokens=True)
        transcripts.append({"recording": path.as_posix(), "text": text.strip()})
    return {"model": WHISPER, "transcripts": transcripts}


def main() -> None:
    """Print one model's reference values as JSON, one case on each line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["llm", "llama3", "templates", "whisper"])
    parser.add_argument("recordings", nargs="*", type=Path)
    args = parser.parse_args()
    if args.model == "whisper":
        record = record_whisper(args.recordings)
    elif args.model == "templates":
        record = record_templates()
    else:
        record = record_llm(LLAMA3_EDITS if args.model == "llama3" else [])
    used = (d for d in distributions() if d.name in ("transformers", "torch"))
    made_with = ", ".join(sorted((f"{d.name} {d.version}" for d in used), reverse=True))
    fields = []
    for key, value in {"made_with": made_with, **record}.items():
        if isinstance(value, list) and value:
            cases = ",\n    ".join(json.dumps(v, ensure_ascii=False) for v in value)
            fields.append(f'  "{key}": [\n    {cases}\n  ]')
        else:
            fields.append(f'  "{key}": {json.dumps(value)}')
    print("{\n" + ",\n".join(fields) + "\n}")


if __name__ == "__main__":
    main()
