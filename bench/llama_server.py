"""Times the first token of llama.cpp's own server, for conversations that take turns."""

import json
import random
import socket
import subprocess
import time
import urllib.request

CONVERSATIONS = 8


def tokens(seed: int, count: int) -> list[int]:
    """Ordinary tokens of any vocabulary."""
    return random.Random(seed).choices(range(300, 1000), k=count)


def first_token_ms(url: str, prompt: list[int]) -> float:
    """The time that a request for one token takes."""
    body = json.dumps({"prompt": prompt, "n_predict": 1, "ignore_eos": True}).encode()
    start = time.perf_counter()
    with urllib.request.urlopen(f"{url}/completion", body, timeout=60) as reply:
        reply.read()
    return (time.perf_counter() - start) * 1e3


def wait_for(url: str) -> None:
    """Return once the server has loaded its model."""
    for _ in range(600):
        try:
            urllib.request.urlopen(f"{url}/health", timeout=1).close()
        except OSError:
            time.sleep(0.1)
        else:
            return
    raise SystemExit("llama-server did not start")


def in_turn(program: str, model: str, threads: int) -> list[float]:
    """Each later turn's time, with one slot, which is what 6 GiB hold, and the cache in RAM."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ("-m", model, "--port", port, "-t", threads, "-np", 1, "-c", 4096)
    command, url = [program, *map(str, options)], f"http://127.0.0.1:{port}"
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(url)
            times = [
                first_token_ms(url, tokens(user, 3800) + tokens(99, 32 * turn))
                for turn in range(4)
                for user in range(CONVERSATIONS)
            ]
        finally:
            server.terminate()
    return times[CONVERSATIONS:]
