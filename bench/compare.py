"""Measures ggml-turns beside its peers in one run, and prints the ratios.

Run it in the GPU bundle, with the newest bundle unpacked beside it. The swaps need PyTorch.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import score
import servers

MIB = 1 << 20
ROUNDS = 9
# A shared machine's speed drifts by more than some differences, so the sides alternate.
ALTERNATIONS = 3
STEPS = ("whisper", "transcribe", "prompt", "generate")
Figures = dict[str, Any]


def output_of(*command: object) -> str:
    """Run a program, with its progress hidden unless it fails."""
    words = [str(word) for word in command]
    result = subprocess.run(words, input="", capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise SystemExit(f"{' '.join(words)} failed:\n{result.stderr[-2000:]}")
    return result.stdout


class Pair:
    """Two models, and the programs that run them."""

    def __init__(self, options: argparse.Namespace, whisper: str, llm: str) -> None:
        self.options = options
        self.whisper, self.llm = (
            output_of(options.command, "pull", name).strip() for name in (whisper, llm)
        )

    def ours(self, subcommand: str, *arguments: object) -> Figures:
        """The figures of a ggml-turns subcommand."""
        models = ("--whisper", self.whisper, "--llm", self.llm)
        settings = ("--threads", self.options.threads, "--json")
        command = (self.options.command, subcommand, *models, *settings, *arguments)
        return dict(json.loads(output_of(*command)))

    def stock(
        self,
        mode: str,
        *arguments: object,
        history: int = 1024,
        rounds: int = ROUNDS,
        program: str | None = None,
        context: int = 4096,
    ) -> Figures:
        """The figures of a mode of stock.cpp, by default on the newest llama.cpp."""
        command = (program or self.options.stock, mode, self.whisper, self.llm, context, history)
        return dict(json.loads(output_of(*command, rounds, *arguments)))

    def conversations(self, mode: str, budget_mib: int, *models: object) -> Figures:
        """The figures of a mode of our benchmark of conversations, which must keep to a budget."""
        command = (self.options.conversations, mode, "cuda0", budget_mib, *(models or [self.llm]))
        figures = dict(json.loads(output_of(*command)))
        if figures["peak"] > budget_mib * MIB > 0:
            print(f"{mode} PASSED ITS BUDGET: {figures['peak'] // MIB} MiB")
        return figures

    def restart_ms(self) -> float:
        """From starting a stock process to its first logits after restoring the state."""

        def timed(*arguments: object) -> float:
            start = time.perf_counter()
            # The program reports the time of its first logits on the same clock.
            return float(self.stock("resume", *arguments)["ready"] - start * 1e3)

        with tempfile.NamedTemporaryFile() as state:
            self.stock("save", state.name)
            return min(
                statistics.median(timed(state.name, mode) for _ in range(3))
                for mode in ("mmap", "no-mmap")
            )


def median(figures: Figures, name: str) -> float:
    """One of our medians, in milliseconds."""
    return float(figures[f"{name}_ms"]["median"])


def show(what: str, ours: float, peer: float, note: str = "") -> None:
    """Print two times, and how many times faster ours is."""
    print(f"{what:<44}{ours:>9.1f} ms{peer:>9.1f} ms{peer / ours:>8.2f}x{note}", flush=True)


def show_medians(what: str, ours: list[float], peer: list[float]) -> None:
    """Print each side's median, and its range."""
    ranges = " and ".join(f"{min(times):.1f} to {max(times):.1f}" for times in (ours, peer))
    show(what, statistics.median(ours), statistics.median(peer), f"  from {ranges}")


def show_best(where: str, steps: Iterable[str], ours: list[Figures], stock: list[Figures]) -> None:
    """Print each side's best run of each step, and how much slower its worst was."""
    for step in steps:
        sides = [median(run, step) for run in ours], [run[step] for run in stock]
        spreads = " and ".join(f"{max(times) / min(times) - 1:.0%}" for times in sides)
        show(f"{where}, {step}", min(sides[0]), min(sides[1]), f"  spread {spreads}")


def show_resident(pair: Pair, where: str, *arguments: object, history: int = 1024) -> Figures:
    """Compare rounds with nothing to switch."""
    ours, stock, pinned = [], [], []
    for _ in range(ALTERNATIONS):
        ours.append(pair.ours("bench", "--rounds", 5, "--history", history, *arguments)["resident"])
        stock.append(pair.stock("resident", history=history, rounds=5))
        pinned.append(
            pair.stock("resident", history=history, rounds=5, program=pair.options.pinned)
        )
    show_best(where, STEPS, ours, stock)
    show_best(f"{where}, pinned release", STEPS, ours, pinned)
    return {"ours": ours, "stock": stock, "pinned": pinned}


def show_budgets(name: str, report: Figures) -> None:
    """Print each budget's overhead beside the time that the link needs."""
    for run in report["budgets"]:
        short, moved = run["shortfall_bytes"] // MIB, run["bytes_in"] // MIB
        first, warm = run["first_round"]["waited_ms"], run["waited_ms"]
        same = "" if run["logits_identical"] else ", LOGITS DIFFER"
        print(
            f"{name} at {run['budget_bytes'] // MIB} MiB: overhead "
            f"{run['overhead_ms']:.1f} ms, link {run['link_ms']:.1f} ms, "
            f"voice {run['voice_overhead_ms']:.1f} ms, {short} MiB short, "
            f"{moved} MiB in, {run['host_bytes'] // MIB} MiB of copies, waits "
            f"{first:.0f} ms at first and {warm:.0f} warm{same}",
            flush=True,
        )


def reference(options: argparse.Namespace) -> Pair:
    """The shapes of whisper large-v3 and Llama 3.1 8B."""
    return Pair(options, "synthetic:whisper-large", "synthetic:llama-8b")


def our_server(options: argparse.Namespace, *arguments: object) -> AbstractContextManager[str]:
    """Run `ggml-turns serve`."""
    settings = ("--threads", options.threads, "--listen")
    return servers.running(options.command, "serve", *arguments, *settings)


def llama_server(options: argparse.Namespace, *arguments: object) -> AbstractContextManager[str]:
    """Run the newest llama.cpp's server."""
    return servers.running(options.server, "-t", options.threads, *arguments, "--port")


def longer(options: argparse.Namespace) -> Figures:
    """Rounds with nothing to switch, after twice the reference's history."""
    return show_resident(reference(options), "after 2048", "--resident-only", history=2048)


def switching(options: argparse.Namespace) -> Figures:
    """The reference workload against reloading, swapping and restarting."""
    pair = reference(options)
    ours = pair.ours("bench", "--vram", "6G,7G,8G,9G", "--rounds", ROUNDS)
    tight = ours["budgets"][0]
    print(f"{ours['description']}, {ours['link_bytes_per_second']['in'] / 1e9:.1f} GB/s")
    show_budgets("reference", ours)
    for where, run in (("6 GiB", tight), ("resident", ours["resident"])):
        times = (median(run, f"transcribe_{when}") for when in ("arriving", "alone"))
        show(f"{where}, speech during generation", next(times), next(times))
    os.environ["GGML_CUDA_NO_VMM"] = "1"
    movable = pair.ours("bench", "--vram", "6G", "--rounds", ROUNDS)
    del os.environ["GGML_CUDA_NO_VMM"]
    show_budgets("no virtual memory", movable)
    resident = show_resident(pair, "resident", "--resident-only")

    loads, reloads = (
        [pair.stock(what, mode, rounds=3) for mode in ("mmap", "no-mmap")]
        for what in ("load", "reload")
    )
    for what, step, runs in (
        ("loading whisper", "whisper_load", loads + reloads),
        ("loading the llm", "llm_load", loads),
        ("the same, with no tokenizer in the peer", "llm_load", reloads),
    ):
        loading = statistics.median(median(run, step) for run in resident["ours"])
        show(what, loading, min(run[step] for run in runs))
    sizes = pair.ours("estimate")
    whisper, llm = sizes["whisper"], sizes["llm"]
    swapped = (whisper["weights_bytes"], llm["weights_bytes"], llm["state_bytes"])
    script = Path(__file__).with_name("torch_swap.py")
    peers = json.loads(output_of(sys.executable, script, *swapped))
    stock_round = statistics.median(run["round"] for run in resident["stock"])
    peers["reload"] = min(run["round"] for run in reloads) - stock_round
    for name, overhead in peers.items():
        show(f"overhead at 6 GiB against {name}", tight["overhead_ms"], overhead)
    show("voice against hand-tuned", tight["voice_overhead_ms"], peers["hand-tuned swap"])
    overhead = movable["budgets"][0]["overhead_ms"]
    show("no virtual memory against hand-tuned", overhead, peers["hand-tuned swap"])
    answers = [run["transcribe"] + run["prompt"] for run in resident["stock"]]
    show("speech to first token, peer resident", median(tight, "voice"), statistics.median(answers))
    restart = pair.restart_ms()
    show("waking against restarting", median(ours["resident"], "wake"), restart)
    figures = {"ours": ours, "movable": movable, "resident": resident}
    return {**figures, "peers": peers, "restart": restart}


def shapes(options: argparse.Namespace) -> Figures:
    """A long history, and other models."""
    reports: dict[str, list[Figures]] = {}

    def measure(name: str, pair: Pair, *arguments: object) -> float:
        report = pair.ours("bench", "--rounds", 5, *arguments)
        reports.setdefault(name, []).append(report)
        show_budgets(name, report)
        return float(report["budgets"][0]["overhead_ms"])

    # The cache of 16,640 tokens takes 1568 MiB more than that of 4096.
    long_history = ("--history", 16384, "--ctx", 16640, "--vram", "7712M")
    long, short = [], []
    for _ in range(ALTERNATIONS):
        long.append(measure("16k history", reference(options), *long_history))
        short.append(measure("1k history", reference(options), "--vram", "6G"))
    show("overhead with 16k against 1k", statistics.median(long), statistics.median(short))
    for whisper, llm in (("medium", "llama-1b"), ("large", "moe-8b"), ("large", "llama-30b")):
        pair = Pair(options, f"synthetic:whisper-{whisper}", f"synthetic:{llm}")
        measure(llm, pair, "--generate", 16)
    return reports


def offload(options: argparse.Namespace) -> Figures:
    """A prompt of 2048 tokens and 8 more, with some of the layers on the CPU."""
    pair = Pair(options, "synthetic:whisper-toy", "synthetic:llama-8b")
    work = ("--resident-only", "--prompt", 2048, "--generate", 8, "--history", 0, "--rounds", 3)
    figures = {}
    for layers in (0, 16):
        bench = ("bench", "--gpu-layers", layers, *work)
        ours = []
        stock: dict[str, list[Figures]] = {"mmap": [], "no-mmap": []}
        for _ in range(ALTERNATIONS):
            ours.append(pair.ours(*bench, "--batch", 512)["resident"])
            for mode, runs in stock.items():
                runs.append(pair.stock("offload", layers, 2048, 8, mode, history=0, rounds=3))
        for mode, runs in stock.items():
            show_best(f"{layers} layers against {mode}", ("prompt", "generate"), ours, runs)
        fitted = pair.ours(*bench)["resident"]
        more = (fitted["model_bytes"][1] - ours[0]["model_bytes"][1]) // MIB
        where = f"{layers} layers, fit's {more} MiB more"
        show_best(where, ("prompt",), [fitted], stock["no-mmap"])
        figures[f"{layers} layers"] = {"ours": ours, "fitted": fitted, **stock}
    return figures


def contexts(options: argparse.Namespace) -> Figures:
    """A context of 131,072 against one of 4096, with 1024 tokens in each."""
    pair = reference(options)
    sizes = pair.conversations("sizes", 6144)
    show_medians("a token in 131,072 against 4096", sizes["large"], sizes["small"])
    bench = ("bench", "--vram", "6G", "--rounds", ROUNDS, "--ctx")
    rounds = {size: pair.ours(*bench, size) for size in (4096, 131_072)}
    for size, report in rounds.items():
        show_budgets(f"a context of {size}", report)
    return {"sizes": sizes, "rounds": rounds}


def growth(options: argparse.Namespace) -> Figures:
    """One conversation of up to 32,000 tokens in 6 GiB, against the layers that fit beside a whole cache."""
    pair = Pair(options, "synthetic:whisper-toy", "synthetic:llama-8b")
    modes = (("growth", 6144), ("growth:19", 0), ("growth", 0))
    runs = [pair.conversations(*mode)["stages"] for mode in modes]
    for ours, layers, resident in zip(*runs, strict=True):
        same = "" if ours["logits"] == resident["logits"] else ", LOGITS DIFFER"
        note = f"  {ours['spilled'] // MIB} MiB in RAM, resident {resident['token']:.1f} ms{same}"
        show(f"a token after {ours['length']}", ours["token"], layers["token"], note)
        prompts = [1000 * run["prompt"] for run in (ours, layers, resident)]
        show("  1000 of the prompt", prompts[0], prompts[1], f"  resident {prompts[2]:.1f} ms")
    return {"runs": runs}


def together(options: argparse.Namespace) -> Figures:
    """Eight conversations at once, against one batch on the unpatched engine of our release."""
    pair = Pair(options, "synthetic:whisper-toy", "synthetic:llama-8b")
    ours = {budget: pair.conversations("together", budget) for budget in (0, 6144)}
    peers = {
        layout: pair.stock("together", layout, rounds=3, program=options.pinned, context=8192)
        for layout in ("unified", "streams")
    }
    for name, peer in peers.items():
        show_medians(f"8 x 256 tokens against {name}", ours[0]["rounds"], [peer["together"]])
    show_medians("the same in 6 GiB against ours", ours[6144]["rounds"], ours[0]["rounds"])
    print(f"in 6 GiB, {ours[6144]['spilled'] // MIB} MiB were read from RAM")
    return {"ours": ours, "peers": peers}


def turns(options: argparse.Namespace) -> Figures:
    """Eight conversations of 3,800 tokens in turn in 6 GiB, against llama-server."""
    pair = Pair(options, "synthetic:whisper-toy", "synthetic:llama-8b")
    ours = pair.conversations("turns", 6144)
    # One slot is what 6 GiB hold. The other conversations are in its cache in RAM.
    with llama_server(options, "-m", pair.llm, "-np", 1, "-c", 4096) as url:
        peer = servers.in_turn(url, ["llm"] * 8)
    show_medians(f"first token, {max(ours['evaluated'])} read", ours["first_token"], peer)
    show_medians("the same with saving what is new", ours["whole"], peer)
    return {"ours": ours, "peer": peer}


def models(options: argparse.Namespace) -> Figures:
    """Ten models in 6 GiB with 12 GiB of RAM, against loading. Their files take 46 GB."""
    pair = Pair(options, "synthetic:whisper-toy", "synthetic:llama-8b")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as threads:
        copies = threads.map(lambda name: shutil.copy(pair.llm, f"{folder}/{name}.gguf"), range(9))
        ours = pair.conversations("models", 6144, pair.llm, *copies)
    peer = min(
        pair.stock("first-token", mode, rounds=3)["first_token"] for mode in ("mmap", "no-mmap")
    )
    show_medians("a switch from the page cache against loading", ours["from_file"], [peer])
    show_medians("a switch from a copy against loading", ours["from_ram"], [peer])
    show_medians("the later loads against our first", ours["loads"][1:], ours["loads"][:1])
    print(f"the peaks were {ours['peak'] // MIB} MiB, and {ours['ram'] // MIB} MiB of RAM")
    return {"ours": ours, "peer": peer}


def router(options: argparse.Namespace) -> Figures:
    """Two models in turn in 6 GiB through the server, against llama-server as a router."""
    pair, names = Pair(options, "synthetic:whisper-toy", "synthetic:llama-8b"), ["a", "b"]
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            os.symlink(pair.llm, f"{folder}/{name}.gguf")
        with our_server(options, "--models", folder, "--vram", "6G") as url:
            ours = servers.in_turn(url, names)
        routing = ("--models-dir", folder, "--models-max", 1, "-np", 1, "-c", 4096)
        with llama_server(options, *routing) as url:
            peer = servers.in_turn(url, names)
    show_medians("first token, two models in turn", ours, peer)
    return {"ours": ours, "peer": peer}


def clients(options: argparse.Namespace) -> Figures:
    """One client and eight on one model through the server, against llama-server."""
    pair = Pair(options, "synthetic:whisper-toy", "synthetic:llama-8b")
    with our_server(options, "synthetic:llama-8b") as url:
        ours = {count: servers.at_once(url, "synthetic:llama-8b", count) for count in (1, 8)}
    peers = {}
    for count, cache in ((1, "-kvu"), (8, "-kvu"), (8, "-no-kvu")):
        with llama_server(options, "-m", pair.llm, "-np", count, "-c", 8192, cache) as url:
            times = peers[f"{count} {cache}"] = servers.at_once(url, "llm", count)
        show_medians(f"1000 tokens for {count} against {cache}", ours[count], times)
    return {"ours": ours, "peers": peers}


def spoken(options: argparse.Namespace) -> Figures:
    """From the end of speech to the first token in 6 GiB, over the network against in the library."""
    pair = reference(options)
    command = (options.spoken, "cuda0", 6144, pair.whisper, pair.llm, "samples/turn-1.wav")
    figures = dict(json.loads(output_of(*command)))
    show_medians("a spoken turn against the library", figures["network"], figures["library"])
    return figures


def transcription(options: argparse.Namespace) -> Figures:
    """A short recording on large's shapes, and ten minutes from speech/clips.py on a trained model."""
    figures = {}
    for what, whisper, recording, rounds, language in (
        ("a short recording", "synthetic:whisper-large", "samples/turn-1.wav", ROUNDS, "auto"),
        ("the same, language given", "synthetic:whisper-large", "samples/turn-1.wav", ROUNDS, "en"),
        ("ten minutes", options.trained, options.clips / "long/long-0.wav", 3, "auto"),
    ):
        model = output_of(options.command, "pull", whisper).strip()
        sides = (
            (options.timing, "cuda0", model, rounds + 1),
            (options.stock, "recordings", model, "", 0, 0, rounds + 1),
        )
        lines = [output_of(*side, language, recording).partition("\t") for side in sides]
        ours, peer = ([float(time) for time in times.split()[1:]] for times, _, _ in lines)
        show_medians(what, ours, peer)
        figures[what] = {"ours": ours, "peer": peer}
    truth = json.loads((options.clips / "long/truth.json").read_text())
    score.show_errors(truth, [{"long-0": text} for _, _, text in lines])
    return figures


def cpu(options: argparse.Namespace) -> Figures:
    """Trained models on the CPU, with both programs built for it."""
    pair = Pair(options, "hf:openai/whisper-tiny", "hf:HuggingFaceTB/SmolLM2-135M-Instruct:q8_0")
    figures = show_resident(pair, "on the CPU", "--device", "cpu")

    def fastest(*command: object) -> float:
        return min(timeit.repeat(lambda: output_of(*command), number=1, repeat=9)) * 1e3

    talk = ("talk", "--device", "cpu", "--whisper", pair.whisper, "--llm", pair.llm)
    loading = (options.stock, "load", pair.whisper, pair.llm, 4096, 0, 0)
    show("starting with cached models", fastest(options.command, *talk), fastest(*loading))
    return figures


SECTIONS: dict[str, Callable[[argparse.Namespace], Figures]] = {
    section.__name__: section
    for section in (
        switching,
        longer,
        shapes,
        offload,
        contexts,
        growth,
        together,
        turns,
        models,
        router,
        clients,
        spoken,
        transcription,
        cpu,
    )
}


def main() -> None:
    """Run the chosen sections."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="+", choices=SECTIONS)
    parser.add_argument("--command", default="bin/ggml-turns")
    parser.add_argument("--stock", default="../newest-bundle/bin/stock", help="the newest release")
    parser.add_argument("--pinned", default="../newest-bundle/bin/stock-pinned", help="our release")
    parser.add_argument("--conversations", default="bin/conversations")
    parser.add_argument("--spoken", default="bin/spoken")
    parser.add_argument("--timing", default="bin/timing")
    parser.add_argument("--trained", default="hf:openai/whisper-small")
    parser.add_argument("--clips", type=Path, default="../speech", help="from speech/clips.py")
    parser.add_argument("--server", default="../newest-bundle/bin/llama-server-unpatched")
    parser.add_argument("--threads", type=int, default=min(12, os.cpu_count() or 1))
    parser.add_argument("--json", type=Path, help="write every figure to this file")
    options = parser.parse_args()
    os.environ["THREADS"] = str(options.threads)

    print(f"{'':<44}{'ours':>12}{'peer':>12}{'ratio':>9}")
    figures = {}
    for name in options.sections:
        figures[name] = SECTIONS[name](options)
        if options.json:
            options.json.write_text(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
