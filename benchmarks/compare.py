"""Benchmark hfjax beside its peers: the same work, on the same cores, in one run.

    .venv/bin/python benchmarks/compare.py train|synth|latency|cores|policies

All are timed in turn for several rounds, and each peer is credited with its fastest set-up.
The last line printed is {"speedup": {"PEER": ratio}}.
"""

import argparse
import dataclasses
import functools
import importlib.metadata
import itertools
import json
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

if __name__ == "__main__":
    # A plain `python benchmarks/compare.py` uses the environment that `make test` made.
    VENV = Path(__file__).resolve().parents[1] / ".venv"
    if VENV.exists() and sys.prefix == sys.base_prefix:
        os.execv(VENV / "bin" / "python", [VENV / "bin" / "python", *sys.argv])
    # The peer requirements room on the same GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np
import optax
from worker_pool import (
    InProcessRunner,
    WorkerPool,
    compute_speedup,
    find_peer_python,
    get_best_rate,
    measure_rates,
)

import hfjax
from hfjax.backend.dispatch import get_policy
from hfjax.config.experiment import Experiment
from hfjax.core.machine import get_core_count
from hfjax.models.network import FlatState, Network, flatten_state
from hfjax.waveforms import MODES, PAPER_MODES
from hfjax.waveforms.reference_signals import random_psk8
from hfjax.workflows import bench

TORCH = {"torch": "torch==2.16.0"}
ONNX = {name: name for name in ("numpy", "onnx", "onnxscript")} | {
    "onnxruntime": f"onnxruntime=={importlib.metadata.version('onnxruntime')}"
}
SYNTH_PEERS = {
    "numpy": {"numpy": "numpy", "scipy": "scipy"},
    "sionna": TORCH | {"sionna": "sionna-no-rt==2.2.0"},
    "torchsig": TORCH | {"torchsig": "torchsig==2.2.0"},
}
# Few, since a ReLU input within rounding of zero can switch on one name only and move a gradient.
CHECK_WINDOWS = 16
POLICY_CANDIDATES = {
    "convolution": ["gather", "slices", "native"],
    "reduction_slice_length": [None, 256],
    "mapping": ["turns", "vmap"],
    "training_block_samples": [0, 1 << 24],
    "training_options": [
        {},
        {"xla_gpu_command_buffer_scheduling_mode": "CONCURRENT"},
        {"xla_gpu_enable_triton_gemm": False},
    ],
}
PSK8 = {"modes": ["baseband"], "iq": True, "rate_hz": 9600}


def list_process_layouts(device: str) -> dict[str, tuple[int, int]]:
    """Ways to use the machine, as (processes, threads in each)."""
    cores = get_core_count()
    if device == "cuda":
        return {"on the GPU": (1, cores)}
    return {"one process": (1, cores)} | ({"a process a core": (cores, 1)} if cores > 1 else {})


def get_torch_device() -> str:
    return "cuda" if jax.default_backend() == "gpu" else "cpu"


def write_reference(config: Experiment, path: Path) -> hfjax.Model:
    """Weights, data, and what hfjax computes from them, for PyTorch to match and to train on."""
    network = Network(config.network.model_copy(update={"dropout": 0.0}), config.data.task)
    data = hfjax.dataset(config).windows(0, 64 * config.training.batch_size)
    samples, label = (column[:CHECK_WINDOWS] for column in data[:2])

    @jax.jit
    def compute_reference(key: jax.Array) -> tuple[FlatState, jax.Array, jax.Array, jax.Array]:
        weights = network.initialise(key)
        # Move the biases off zero and the scales off one, so that a misplaced one shows.
        perturbed = weights.parameters + 0.05 * jax.random.normal(key, weights.parameters.shape)

        def compute_loss(layers: object) -> tuple[jax.Array, jax.Array]:
            logits, _ = network.train(layers, weights.statistics, key, samples)
            return optax.softmax_cross_entropy_with_integer_labels(logits, label).mean(), logits

        gradient, logits = jax.grad(compute_loss, has_aux=True)(
            network.parameters.unflatten(perturbed)
        )
        weights = FlatState(perturbed, weights.statistics)
        return weights, flatten_state(gradient), logits, network.logits(weights, samples)

    with jax.default_matmul_precision("highest"):
        weights, gradient, training, inference = compute_reference(jax.random.key(0))
    gradients = network.to_arrays(FlatState(gradient, weights.statistics))
    np.savez(
        path,
        config=config.model_dump_json(),
        samples=data.samples,
        label=data.label,
        training_logits=training,
        inference_logits=inference,
        **network.to_arrays(weights),
        **{f"gradient/{name}": gradients[name] for name in network.parameters.names},
    )
    return hfjax.Model(network, weights, recipe={}, scores={})


def benchmark_train(seconds: float, args: argparse.Namespace) -> dict[str, float]:
    config = hfjax.load_config("paper-modulation", args.set)
    python, device = find_peer_python(TORCH | {"numpy": "numpy"}, args.offline), get_torch_device()
    if python is None:
        sys.exit("PyTorch is not installed, and --offline forbids installing it")
    with tempfile.TemporaryDirectory() as temporary_directory, ExitStack() as stack:
        reference = Path(temporary_directory) / "reference.npz"
        write_reference(config, reference)
        setup, stream = bench.create_training_stream(config)
        print(f"{setup}. hfjax synthesises every batch; PyTorch has its data in memory.")
        implementations: dict[str, InProcessRunner | WorkerPool] = {
            "hfjax": InProcessRunner(stream)
        }
        graph_modes = ["graphs", "compiled graphs"] if device == "cuda" else ["compiled"]
        for mode in "eager", *graph_modes:
            for layout, shape in list_process_layouts(device).items():
                pool = WorkerPool(python, "torch_train", [reference, mode, device], *shape)
                implementations[f"torch, {mode}, {layout}"] = stack.enter_context(pool)
        print(f"Same function, by largest relative difference: {pool.check_result}")
        rates = measure_rates(implementations, seconds, args.rounds)
    return {peer: compute_speedup(rates, peer) for peer in ("torch", "torch, eager")}


def benchmark_cores(seconds: float, args: argparse.Namespace) -> dict[str, float]:
    """Training on every core against one core, with two folds a core. Linux only."""
    overrides = [f"training.folds={2 * get_core_count()}", *args.set]
    runner = InProcessRunner(bench.create_training_stream("paper-modulation", overrides)[1])
    arguments = ["--one-core", "paper-modulation", *overrides]
    with WorkerPool(Path(sys.executable), "hfjax_train", arguments) as alone:
        rates = measure_rates({"hfjax": runner, "one core": alone}, seconds, args.rounds)
    return {"one core": compute_speedup(rates, "one core")}


def benchmark_policies(seconds: float, args: argparse.Namespace) -> dict[str, float]:
    """Training under the backend's default policy, and under each single change to it."""
    default = dataclasses.asdict(get_policy())
    default["training_options"] = dict(default["training_options"])
    candidates = {"hfjax": {}} | {
        f"{field} = {json.dumps(value)}": {field: value}
        for field, values in POLICY_CANDIDATES.items()
        for value in values
        if value != default[field]
    }
    with ExitStack() as stack:
        implementations = {}
        for name, changes in candidates.items():
            arguments = ["--policy", json.dumps(changes), "paper-modulation", *args.set]
            pool = WorkerPool(Path(sys.executable), "hfjax_train", arguments)
            implementations[name] = stack.enter_context(pool)
        rates = measure_rates(implementations, seconds, args.rounds)
    return {name: round(rates["hfjax"] / rate, 2) for name, rate in list(rates.items())[1:]}


def benchmark_latency(seconds: float, args: argparse.Namespace) -> dict[str, float]:
    """One window a call, on the CPU, with the same weights and samples on every side."""
    config = hfjax.load_config("paper-modulation", args.set)
    python = find_peer_python(TORCH | ONNX, args.offline)
    if python is None:
        sys.exit("PyTorch or onnxscript is not installed, and --offline forbids installing it")
    set_ups = {
        "torch, eager": ("torch", "first"),
        "torch, eager, channels last": ("torch", "last"),
        "onnxruntime, dynamo export": ("onnxruntime", "dynamo"),
        "onnxruntime, traced export": ("onnxruntime", "traced"),
    }
    with tempfile.TemporaryDirectory() as temporary_directory, ExitStack() as stack:
        reference = Path(temporary_directory) / "reference.npz"
        runtime = hfjax.serve(write_reference(config, reference))
        with np.load(reference) as arrays:
            window = arrays["samples"][:1]
        outputs = map(runtime.log_probabilities, itertools.repeat(window))
        implementations: dict[str, InProcessRunner | WorkerPool] = {
            "hfjax": InProcessRunner(map(len, outputs))
        }
        for name, set_up in set_ups.items():
            for threads in sorted({1, get_core_count()}):
                pool = WorkerPool(python, "torch_latency", [reference, *set_up], 1, threads)
                implementations[f"{name}, threads: {threads}"] = stack.enter_context(pool)
        print(f"One window a call; hfjax serves on {runtime.engine}, and adds the log-softmax.")
        print(f"Same function, by largest relative difference: {pool.check_result}")
        rates = measure_rates(implementations, seconds, args.rounds)
    for name in "hfjax", "torch", "onnxruntime":
        print(f"  {name}, at its fastest: {1e6 / get_best_rate(rates, name):.1f} us a window")
    return {peer: compute_speedup(rates, peer) for peer in ("torch", "onnxruntime")}


def benchmark_noise(seconds: float, rounds: int) -> None:
    """hfjax's streams against drawing their noise alone, which is the limit."""
    copies = [f"{mode} copy {n}" for n in range(4) for mode in PAPER_MODES]
    for name in copies:
        hfjax.register_waveform(name, MODES[name.split()[0]])
    size = get_policy().benchmark_batch_size
    streams = {
        "the noise alone": bench.create_noise_stream(size),
        "the noise alone, by jax.random": bench.create_noise_stream(size, use_jax_random=True),
        "paper-modulation, 12 modes": bench.create_synthesis_stream("paper-modulation", (), size),
        "the same four times over, 48 modes": bench.create_synthesis_stream(
            "paper-modulation", {"data.modes": copies}, size
        ),
        "blind": bench.create_synthesis_stream("blind", (), size),
    }
    print("hfjax alone, 1000 real samples")
    measure_rates(
        {name: InProcessRunner(stream) for name, stream in streams.items()}, seconds, rounds
    )


def benchmark_synth(seconds: float, args: argparse.Namespace) -> dict[str, float]:
    benchmark_noise(seconds, args.rounds)
    # The catalogue's psk8 is on an audio carrier, and the peers' has none.
    baseband = functools.partial(random_psk8, carrier_hz=0.0)
    hfjax.register_waveform(
        "baseband", hfjax.Waveform("psk8", (-1620, 1620), baseband, max_gap_s=0)
    )
    size, speedups = get_policy().benchmark_batch_size, {}
    pythons = {
        peer: find_peer_python(requirements, args.offline)
        for peer, requirements in SYNTH_PEERS.items()
    }
    for channel in "ccir-poor", "awgn":
        print(f"8-PSK, root-raised-cosine, 4 samples a symbol, 1000 complex samples, {channel}")
        if channel != "awgn":
            print("  (Sionna and TorchSig have no Watterson model; theirs is fixed over a window.)")
        stream = bench.create_synthesis_stream({"data": PSK8 | {"channel": channel}}, (), size)
        implementations: dict[str, InProcessRunner | WorkerPool] = {
            "hfjax": InProcessRunner(stream)
        }
        if channel == "awgn":
            implementations["the noise alone"] = InProcessRunner(
                bench.create_noise_stream(size, iq=True)
            )
            implementations["the noise alone, by jax.random"] = InProcessRunner(
                bench.create_noise_stream(size, True, True)
            )
        with ExitStack() as stack:
            for peer, python in pythons.items():
                if python is None:
                    print(f"  {peer} is not installed, and is left out")
                    continue
                device = get_torch_device() if peer == "sionna" else "cpu"
                for layout, shape in list_process_layouts(device).items():
                    pool = WorkerPool(python, "psk_synth", [peer, channel, device], *shape)
                    implementations[f"{peer}, {layout}"] = stack.enter_context(pool)
            rates = measure_rates(implementations, seconds, args.rounds)
        speedups = {
            peer: compute_speedup(rates, peer) for peer, python in pythons.items() if python
        }
        print(f"  speedup: {speedups}")
    return speedups


def main() -> None:
    benchmarks = {
        "train": (benchmark_train, 6.0),
        "synth": (benchmark_synth, 1.5),
        "latency": (benchmark_latency, 1.0),
    }
    benchmarks["policies"] = benchmark_policies, 1.0
    benchmarks["cores"] = benchmark_cores, 2.0
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("name", choices=benchmarks)
    parser.add_argument(
        "--seconds", type=float, help="how long to time each implementation in a round"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--offline", action="store_true", help="time only the installed peers")
    parser.add_argument("--set", action="append", default=[], help="change the network in training")
    args = parser.parse_args()
    run, seconds = benchmarks[args.name]
    print(bench.describe_hardware(), flush=True)
    print(json.dumps({"speedup": run(args.seconds or seconds, args)}))


if __name__ == "__main__":
    main()
