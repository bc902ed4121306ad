"""Times three ways of swapping two models' bytes in PyTorch, and prints them as JSON.

usage: torch_swap.py WHISPER_BYTES LLM_BYTES KV_CACHE_BYTES
"""

import json
import statistics
import sys
import time
from collections.abc import Callable

import torch

ROUNDS = 5


class Model:
    """Weights in as many tensors as a real model has large ones, then any state."""

    def __init__(self, weight_bytes: int, parts: int, state_bytes: int = 0) -> None:
        sizes = [weight_bytes // parts] * parts + [state_bytes] * (state_bytes > 0)
        self.tensors = [torch.ones(size, dtype=torch.uint8) for size in sizes]
        self.pinned = [tensor.pin_memory() for tensor in self.tensors]
        self.weights = parts

    def move(self, device: str) -> None:
        """What Module.to() does."""
        self.tensors = [tensor.to(device) for tensor in self.tensors]

    def sleep(self, saves_weights: bool) -> None:
        """Free the device memory, having copied out the state and perhaps the weights."""
        for index in range(0 if saves_weights else self.weights, len(self.pinned)):
            self.pinned[index].copy_(self.tensors[index], non_blocking=True)
        self.tensors = self.pinned
        torch.cuda.synchronize()
        torch.cuda.empty_cache()

    def wake(self) -> None:
        """Copy everything in from pinned memory."""
        self.tensors = [host.to("cuda", non_blocking=True) for host in self.pinned]


def median_ms(round_trip: Callable[[], None], rounds: int = ROUNDS) -> float:
    """The median time of a round, after one to warm up."""
    times = []
    for _ in range(rounds + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        round_trip()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times[1:])


def main() -> None:
    """Each round starts and ends with the language model on the device."""
    whisper_bytes, llm_bytes, cache_bytes = map(int, sys.argv[1:])
    whisper, llm = Model(whisper_bytes, 512), Model(llm_bytes, 256, cache_bytes)

    def pinned_round(saves_weights: bool) -> None:
        for leaving, arriving in ((llm, whisper), (whisper, llm)):
            leaving.sleep(saves_weights)
            arriving.wake()

    def plain_round() -> None:
        for leaving, arriving in ((llm, whisper), (whisper, llm)):
            leaving.move("cpu")
            arriving.move("cuda")

    llm.wake()
    times = {
        "hand-tuned swap": median_ms(lambda: pinned_round(saves_weights=False)),
        "sleep-mode swap": median_ms(lambda: pinned_round(saves_weights=True)),
        "PyTorch .to()": median_ms(plain_round, rounds=1),
    }
    print(json.dumps(times))


if __name__ == "__main__":
    main()
