"""Timing implementations in turns. Peers run in separate processes, and if need be environments."""

import functools
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import venv
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from hfjax.workflows.bench import measure_throughput

DIRECTORY = Path(__file__).resolve().parent
PEER_ENVIRONMENT = DIRECTORY.parent / ".venv-peers"


def find_peer_python(requirements: dict[str, str], offline: bool) -> Path | None:
    """Return a Python that has {module: requirement}, installing them unless `offline`."""
    if all(map(importlib.util.find_spec, requirements)):
        return Path(sys.executable)
    if offline:
        return None
    python = PEER_ENVIRONMENT / "bin" / "python"
    if not python.exists():
        venv.create(PEER_ENVIRONMENT, with_pip=True)
    print(f"Checking that {PEER_ENVIRONMENT.name} has {', '.join(requirements)}", file=sys.stderr)
    install = [python, "-m", "pip", "install", "--quiet", *requirements.values()]
    subprocess.run(install, check=True, stdout=sys.stderr)
    return python


class InProcessRunner:
    """One of hfjax's streams of window counts, timed in this process."""

    def __init__(self, stream: Iterator[int]) -> None:
        self._stream = stream
        self.compile_s = measure_throughput(stream, 0.5)["compile_s"]

    def measure_rate(self, seconds: float) -> float:
        return measure_throughput(self._stream, seconds)["windows_per_s"]


class WorkerPool:
    """Identical workers, which warm up in the background and run together while being timed."""

    def __init__(
        self,
        python: Path,
        script: str,
        arguments: Sequence[Any],
        process_count: int = 1,
        thread_count: int = 1,
    ) -> None:
        pools = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"
        # These stop glibc from returning large arrays to the kernel, which slows every peer.
        heap = "MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"
        environment = os.environ | dict.fromkeys(pools, str(thread_count))
        environment |= dict.fromkeys(heap, str(1 << 30))
        command = [python, DIRECTORY / "peers" / f"{script}.py", *map(str, arguments)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self._workers = [
            subprocess.Popen(command, env=environment, **pipes) for _ in range(process_count)
        ]

    @functools.cached_property
    def _warmup_replies(self) -> list[dict[str, Any]]:
        return self._read_replies()

    @property
    def compile_s(self) -> float:
        return max(reply["compile_s"] for reply in self._warmup_replies)

    @property
    def check_result(self) -> Any:
        """How far the worker's results are from hfjax's."""
        return self._warmup_replies[0]["check"]

    def _read_replies(self) -> list[dict[str, Any]]:
        lines = [worker.stdout.readline() for worker in self._workers]
        if not all(lines):
            sys.exit("a worker failed; its error is above")
        return [json.loads(line) for line in lines]

    def measure_rate(self, seconds: float) -> float:
        for worker in self._workers:
            print(seconds, file=worker.stdin)
        return sum(reply["windows_per_s"] for reply in self._read_replies())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.communicate()


type Implementations = Mapping[str, InProcessRunner | WorkerPool]


def measure_rates(
    implementations: Implementations, seconds: float, round_count: int
) -> dict[str, float]:
    """Time each for `seconds` in every round, and print and return the median windows a second."""
    # This also waits for every worker, so that none compiles while another is timed.
    compile_s = {name: runner.compile_s for name, runner in implementations.items()}
    rates: dict[str, list[float]] = {name: [] for name in implementations}
    for _ in range(round_count):
        for name, runner in implementations.items():
            rates[name].append(runner.measure_rate(seconds))
    for name, samples in rates.items():
        print(
            f"  {name:46}{statistics.median(samples):>10,.0f} windows/s "
            f"({min(samples):,.0f} to {max(samples):,.0f}), warm-up {compile_s[name]:.1f} s",
            flush=True,
        )
    return {name: statistics.median(samples) for name, samples in rates.items()}


def get_best_rate(rates: dict[str, float], prefix: str) -> float:
    return max(rate for name, rate in rates.items() if name.startswith(prefix))


def compute_speedup(rates: dict[str, float], peer: str) -> float:
    """Return hfjax's rate over that of the fastest set-up whose name starts with `peer`."""
    return round(rates["hfjax"] / get_best_rate(rates, peer), 2)
