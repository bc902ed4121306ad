"""Starts one real server on trained models, in a budget that makes them take turns."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import minilm
import openai
import pytest

ROOT = Path(__file__).parents[2]
COMMAND = os.environ["GGML_TURNS_TEST_COMMAND"]
KEY = "made-up"
LLM = "hf:HuggingFaceTB/SmolLM2-135M-Instruct:q8_0"
WHISPER = "hf:openai/whisper-tiny"
# SmolLM2's own template has no tools.
SETTINGS = f"""
[models."{LLM}"]
aliases = ["smol"]

[models.assistant]
source = "{LLM}"
chat_template = {json.dumps(str(ROOT / "tests/data/templates/tools.jinja"))}
"""


@dataclass
class Server:
    url: str
    wyoming: str


@pytest.fixture(scope="session")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    folder = tmp_path_factory.mktemp("models")
    minilm.write(folder / "minilm.gguf")
    (folder / "models.toml").write_text(SETTINGS)
    options = ["--device", "sim", "--vram", "400M", "--listen", "0", "--wyoming", "0"]
    models = ["--models", str(folder), "--config", str(folder / "models.toml"), LLM, WHISPER]
    environment = {**os.environ, "GGML_TURNS_API_KEY": KEY}
    command = [COMMAND, "serve", *options, *models]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            notes = ""
            for line in process.stderr:
                notes += line
                if "http://" in line:
                    break
            addresses = re.findall(r"(?:tcp|http)://\S+", notes)
            assert len(addresses) == 2, notes
            yield Server(wyoming=addresses[0], url=addresses[1])
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.fixture
def client(server: Server) -> openai.OpenAI:
    # By default the client accepts replies that do not fit its types.
    return openai.OpenAI(
        base_url=server.url, api_key=KEY, max_retries=0, _strict_response_validation=True
    )
