"""Time the commands and the main functions, cold and warm, and again on ten times the input.

    .venv/bin/python benchmarks/scaling.py [TEXT ...]

A command is cold with an empty cache, and warm as a new process with that cache. A function is
cold on its first call, import included, and warm as the median of the next three. The tenfold run
is warm too, but a command pays for whatever the new size makes it compile. No preset uses these
sizes. TEXT keeps the rows whose name contains it. The exit status is 1 if anything grew over 12.5
times, which is tenfold with room for noise.
"""

import argparse
import functools
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

GROWTH = 10
# A call with no fixed cost sits at exactly tenfold, and timing is not that steady.
JITTER = 1.25
CONFIG = """
extends = "paper-modulation"
data = { modes = ["ale2g", "psk8", "clover-qpsm"], window = 700, snr_db = [-5, 5] }
training = { folds = 3, windows = 6000, epochs = 2, patience = 1000, batch_size = 96 }
"""
TRAIN = "train small.toml --out {out}"


class Case(NamedTuple):
    """`{n}` is the size, and `{out}` a new path. `{audio}` and its like name `Inputs` of size n."""

    text: str
    size: int = 0


COMMANDS = {
    "--help": Case("--help"),
    "list": Case("list"),
    "classify, seconds": Case("classify {audio}", 200),
    "classify, seconds, with a plot": Case("classify {audio} --plot {out}.png", 200),
    "classify, files": Case("classify {clips} --json", 30),
    "classify, IQ rate": Case("classify {iq} --format cs16 --rate {n}", 312_500),
    "scan, seconds": Case("scan {audio}", 60),
    "scan, seconds, with a plot": Case("scan {audio} --plot {out}.png", 60),
    "scan, IQ rate": Case("scan {iq} --format cs16 --rate {n}", 62_500),
    "teach, seconds": Case("teach tone {audio} --out {out}.hfjax", 12),
    "listen --scan, seconds": Case(
        "listen --scan --source - --format s16 --rate 44100 < {audio}", 30
    ),
    "listen, seconds": Case("listen --source - --format s16 --rate 44100 < {audio}", 60),
    "synth, seconds": Case("synth ale3g-bw2 {out}.wav --seconds {n} --channel ccir-poor", 90),
    "synth, rate": Case("synth rtty {out}.sigmf --seconds 20 --snr-db 5 --rate {n}", 37_500),
    "generate, windows to a directory": Case("generate blind --count {n} --out {out}", 30_000),
    "generate, windows to a file": Case("generate blind --count {n} --out {out}.npz", 30_000),
    "generate, window length": Case(
        "generate blind --count 9000 --out {out} --set data.window={n}", 1700
    ),
    "generate, wideband scenes": Case("generate wideband --count {n} --out {out}", 3),
    "train, windows": Case(TRAIN + " --set training.windows={n}", 6000),
    "train, epochs": Case(TRAIN + " --set training.epochs={n}", 3),
    "train, folds": Case(TRAIN + " --set training.folds={n}", 3),
    "train, batch size": Case(TRAIN + " --set training.batch_size={n}", 96),
    "train, window length": Case(TRAIN + " --set data.window={n}", 700),
    "train, 1-D window length": Case(
        TRAIN + " --set network.name=msc-gru-1d --set data.window={n}", 700
    ),
    "train, ResNet window length": Case(
        TRAIN + " --set network.name=resnet --set training.epochs=1 --set data.window={n}", 70
    ),
    "train, grid points": Case(TRAIN + " --set grid.training.learning_rate={learning_rates}", 2),
    "train, stored windows": Case(TRAIN + " --data {shard_directory}", 6000),
    "train, recordings": Case(TRAIN + " --data {recordings}", 18),
    "evaluate, windows": Case("evaluate blind --windows {n}", 20_000),
    "evaluate, stored windows": Case("evaluate {run} --data {shard_directory}", 6000),
    "evaluate, likelihood": Case("evaluate likelihood --windows {n}", 3000),
    "export, model file": Case("export {run} --out {out}.hfjax"),
    "export, ONNX": Case("export {run} --out {out}.onnx"),
    "export, jax": Case("export {run} --out {out}.jax"),
    "compare, runs": Case("compare {runs} --out {out}.html", 2),
    "reproduce": Case("reproduce --out {out} --set training.windows=3000 --set training.epochs=1"),
    "gallery": Case("gallery {out}"),
}
# `given` is made once, outside the timing, by what stands before the semicolon.
NOISE = "np.random.default_rng(0).standard_normal"
FUNCTIONS = {
    "classify(), seconds": Case(
        f"{NOISE}({{n}} * 11025); hfjax.classify(given, rate_hz=11025)", 40
    ),
    "scan(), seconds": Case(f"{NOISE}({{n}} * 11025); hfjax.scan(given, rate_hz=11025)", 40),
    "serve().log_probabilities(), windows": Case(
        f"{NOISE}(({{n}}, 1000), 'f'); hfjax.serve('blind').log_probabilities(given)", 3000
    ),
    "load().predict(), windows": Case(
        f"{NOISE}(({{n}}, 1000), 'f'); hfjax.load('blind').predict(given)", 3000
    ),
    "transmission(), seconds": Case(
        "hfjax.transmission('olivia-8-250', seconds={n}, channel='ccir-good', snr_db=0)", 70
    ),
    "dataset().windows(), windows": Case(
        "hfjax.dataset('blind').windows(0, {n}).label.sum()", 3000
    ),
    "dataset().batches(), batches": Case(
        "sum(len(batch.label) for batch in hfjax.dataset('blind').batches(300, 300 * {n}))", 100
    ),
    "generate(), windows": Case("hfjax.generate('blind', {n}, next(out))", 30_000),
    "train(), windows": Case(
        "hfjax.train('small.toml', next(out), overrides=['training.windows={n}'])", 6000
    ),
    "evaluate(), windows": Case("hfjax.evaluate('blind', windows={n})", 20_000),
}
CALLS = """
import json, time
import numpy as np
given, out, seconds = {given}, ("{out}-" + name for name in "abcd"), []
for _ in range(4):
    start_time = time.perf_counter()
    import hfjax
    np.asarray({call})
    seconds.append(time.perf_counter() - start_time)
print(json.dumps([seconds[0], np.median(seconds[1:])]))
"""


def run(command: str, cache: str) -> tuple[float, float, str]:
    """Seconds, peak MB and standard output. A file after " < " is standard input."""
    words, _, source = command.partition(" < ")
    with (
        Path(source or os.devnull).open("rb") as given,
        tempfile.TemporaryFile("w+") as output,
        tempfile.TemporaryFile("w+") as errors,
    ):
        start_time = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *shlex.split(words)],
            stdin=given,
            stdout=output,
            stderr=errors,
            env=os.environ | {"XDG_CACHE_HOME": str(Path(cache).resolve())},
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        output.seek(0), errors.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{errors.read()}")
        return seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), output.read()


def generate_if_missing(path: str, command: str) -> str:
    if not Path(path).exists():
        run(f"-m hfjax {command} --out {path}", "cache-of-inputs")
    return path


def write_tones(
    path: str, seconds: float, rate_hz: int, tone_hz: float = 1100, **sample_format: str
) -> str:
    """A tone in noise, on for three seconds in five. RAW files are IQ."""
    noise, channels = np.random.default_rng(list(path.encode())), 1 + bool(sample_format)
    # In short pieces, since a child's peak memory starts from its parent's.
    tone = 0.1 * np.sin(2 * np.pi * tone_hz / rate_hz * np.arange(rate_hz // 10))[:, None]
    with soundfile.SoundFile(path, "w", rate_hz, channels, "PCM_16", **sample_format) as file:
        for tenth in range(round(10 * seconds)):
            file.write(tone * (tenth % 50 < 30) + noise.normal(0, 0.1, (len(tone), channels)))
    return path


class Inputs:
    """What a case's text may name, made when it does."""

    def __init__(self, size: int) -> None:
        self.n, self.out = size, "out/result"

    def __getitem__(self, name: str) -> object:
        return getattr(self, name)

    @property
    def audio(self) -> str:
        return write_tones(f"{self.n}.wav", self.n, 44_100)

    @property
    def iq(self) -> str:
        return write_tones("iq.raw", 20, self.n, format="RAW")

    @property
    def clips(self) -> str:
        return " ".join(write_tones(f"clip-{k}.flac", 5, 12_000) for k in range(self.n))

    @property
    def recordings(self) -> str:
        for k in range(self.n):
            directory = Path(f"recordings-{self.n}/tone-{k % 2}")
            directory.mkdir(parents=True, exist_ok=True)
            write_tones(str(directory / f"{k}.wav"), 20, 12_000, 900 + 400 * (k % 2))
        return f"recordings-{self.n}"

    @property
    def shard_directory(self) -> str:
        return generate_if_missing(
            f"shards-{self.n}", f"generate small.toml --count {self.n} --seed 1"
        )

    @property
    def run(self) -> str:
        return generate_if_missing("run", "train small.toml")

    @property
    def runs(self) -> str:
        copy = functools.partial(shutil.copytree, self.run, dirs_exist_ok=True)
        return " ".join(copy(f"run-{k}") for k in range(self.n))

    @property
    def learning_rates(self) -> str:
        return json.dumps(np.linspace(1e-3, 3e-3, self.n).tolist(), separators=(",", ":"))


def run_once(command: str) -> tuple[float, float, str]:
    try:
        return run(command, "cache")
    finally:
        shutil.rmtree("out", ignore_errors=True)


def time_command(case: Case) -> list[tuple[float, float]]:
    """Seconds and MB: cold, warm, and tenfold where there is a size."""
    sizes = [case.size, case.size] + [GROWTH * case.size] * bool(case.size)
    return [run_once(f"-m hfjax {case.text.format_map(Inputs(size))}")[:2] for size in sizes]


def time_function(case: Case) -> list[tuple[float, float]]:
    measured = []
    for size in case.size, GROWTH * case.size:
        given, _, call = case.text.format(n=size).rpartition("; ")
        program = CALLS.format(given=given or None, call=call, out="out/result")
        _, peak, output = run_once(f"-c {shlex.quote(program)}")
        measured += [(seconds, peak) for seconds in json.loads(output)]
    return [*measured[:2], measured[3]]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("only", nargs="*", metavar="TEXT", default=[""])
    only, has_grown = parser.parse_args().only, False
    print("| | Size | Cold (s) | Warm (s) | MB | Tenfold: time | Memory |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        Path("small.toml").write_text(CONFIG)
        for name, case in (COMMANDS | FUNCTIONS).items():
            if not any(text in name for text in only):
                continue
            shutil.rmtree("cache", ignore_errors=True)
            cold, warm, *large = (time_command if name in COMMANDS else time_function)(case)
            growth = np.divide(large, warm).ravel() if large else []
            has_grown |= any(factor > JITTER * GROWTH for factor in growth)
            cells = [name, f"{case.size:,}" if case.size else "", f"{cold[0]:.1f}"]
            cells += [f"{warm[0]:.2f}", f"{warm[1]:.0f}"]
            cells += [f"{factor:.1f}x" for factor in growth] or ["", ""]
            print("|", " | ".join(cells), "|", flush=True)
    sys.exit(has_grown)


if __name__ == "__main__":
    main()
