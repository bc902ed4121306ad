"""Times a server that has OpenAI's API. Ours and llama.cpp's get the same requests."""

import json
import random
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

ROUNDS = 3
SAMPLING = {"temperature": 0.7, "top_k": 40, "top_p": 0.95, "min_p": 0.05}


@contextmanager
def running(*command: object) -> Iterator[str]:
    """Give a command a free port as its last word, and yield its URL once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words, url = [str(word) for word in (*command, port)], f"http://127.0.0.1:{port}"
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not is_healthy(url):
                if server.poll() is not None:
                    raise SystemExit(f"{' '.join(words)} did not start")
                time.sleep(0.1)
            yield url
        finally:
            server.terminate()


def is_healthy(url: str) -> bool:
    """Whether a server is ready for requests."""
    try:
        urllib.request.urlopen(f"{url}/health", timeout=1).close()
    except OSError:
        return False
    return True


def tokens(seed: int, count: int) -> list[int]:
    """Ordinary tokens of any vocabulary."""
    return random.Random(seed).choices(range(300, 1000), k=count)


def complete(url: str, model: str, prompt: list[int], count: int) -> int:
    """Return how many tokens were generated."""
    body = json.dumps({"model": model, "prompt": prompt, "max_tokens": count, **SAMPLING})
    with urllib.request.urlopen(f"{url}/v1/completions", body.encode(), timeout=120) as reply:
        return int(json.load(reply)["usage"]["completion_tokens"])


def in_turn(url: str, models: list[str]) -> list[float]:
    """The milliseconds of a request for one token, in the later turns of a conversation with each model."""
    times = []
    for turn in range(ROUNDS + 1):
        for user, model in enumerate(models):
            prompt, start = tokens(user, 3800) + tokens(99, 32 * turn), time.perf_counter()
            complete(url, model, prompt, 1)
            times.append((time.perf_counter() - start) * 1e3)
    return times[len(models) :]


def at_once(url: str, model: str, clients: int) -> list[float]:
    """The milliseconds for 1000 tokens, while each client has 512 new ones read and gets 256."""
    times = []
    with ThreadPoolExecutor(clients) as threads:
        for turn in range(ROUNDS + 1):
            prompts = [tokens(100 * clients + 10 * turn + user, 512) for user in range(clients)]
            start = time.perf_counter()
            count = sum(threads.map(lambda prompt: complete(url, model, prompt, 256), prompts))
            times.append((time.perf_counter() - start) * 1e6 / count)
    return times[1:]
