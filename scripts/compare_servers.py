"""Checks that two builds of llama-server give the same tokens with the same probabilities."""

import argparse
import json
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

START_SECONDS = 120
# All on the GPU, with layers on the CPU, and with a quantised cache.
SETTINGS = (("-ngl", "99"), ("-ngl", "8"), ("-ngl", "99", "-ctk", "q8_0", "-ctv", "q8_0"))
STORY = "The lighthouse keeper counted the ships as they passed. " * 40
REQUESTS: tuple[dict[str, Any], ...] = (
    {"prompt": "The three largest planets are", "temperature": 0},
    {"prompt": STORY, "temperature": 0.8, "seed": 1},
    # This one reuses the cache of the last.
    {"prompt": STORY + "One night,", "temperature": 0},
    {"prompt": "A number:", "temperature": 0, "grammar": 'root ::= " " [0-9]{1,8}'},
)


@contextmanager
def server(program: str, arguments: list[str]) -> Iterator[str]:
    """Run a server on a free loopback port, and give its address once it is ready."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryFile("w+") as log:
        command = [program, "--port", str(port), *arguments]
        process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not is_ready(address):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise SystemExit(f"{program} did not start:\n{log.read()[-2000:]}")
                time.sleep(0.1)
            yield address
        finally:
            process.terminate()
            process.wait()


def is_ready(address: str) -> bool:
    """Whether the server has loaded its model."""
    try:
        urllib.request.urlopen(f"{address}/health", timeout=1).close()
    except OSError:
        return False
    return True


def answers(program: str, arguments: list[str]) -> list[Any]:
    """For each request, the tokens generated and the likeliest alternatives to each."""
    replies = []
    with server(program, arguments) as address:
        for request in REQUESTS:
            body = json.dumps({"n_predict": 32, "n_probs": 5, **request}).encode()
            with urllib.request.urlopen(f"{address}/completion", body, timeout=120) as reply:
                replies.append(json.load(reply)["completion_probabilities"])
    return replies


def main() -> None:
    """Compare the servers on each model with each setting."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servers", nargs=2)
    parser.add_argument("models", nargs="+")
    options = parser.parse_args()

    for model in options.models:
        for setting in SETTINGS:
            arguments = ["--model", model, "--ctx-size", "4096", "--parallel", "1", *setting]
            first, second = (answers(program, arguments) for program in options.servers)
            case = f"{model} with {' '.join(setting)}"
            if first != second or not all(first):
                raise SystemExit(f"{case}: the answers differ, or one is empty")
            print(f"{case}: the same {sum(map(len, first))} tokens and probabilities", flush=True)


if __name__ == "__main__":
    main()
