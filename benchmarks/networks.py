"""Time a training step of each baseline network beside PyTorch, on one core.

    .venv/bin/python benchmarks/networks.py [NAME ...] [--compiled]

Both sides take Adam steps on batches held in memory. PyTorch first loads hfjax's weights, and
the benchmark stops if the logits differ. It then runs in the faster of its two memory layouts.
The last line printed is {"speedup": {"NAME": ratio}}.
"""

import argparse
import functools
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

# Before JAX sizes its thread pool. Folds use the other cores, one each, so this ratio carries over.
if __name__ == "__main__" and hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import jax
import numpy as np
import optax
from compare import TORCH
from worker_pool import (
    InProcessRunner,
    WorkerPool,
    compute_speedup,
    find_peer_python,
    measure_rates,
)

import hfjax
from hfjax.dsp.random import make_key
from hfjax.models.network import Network
from hfjax.training.step import ChunkShape, TrainState, train_chunk, train_step
from hfjax.workflows import bench

PRESETS = {
    **{name: f"radioml-{name}" for name in (
        "vt-cnn2", "vt-cnn2-bn", "cnn-transformer", "extended-frame-cnn", "vgg", "resnet", "cldnn",
        "mcnet",
    )},
    "msc-gru-iq": "radioml",
    "ambiguity-mlp": "radar-mlp",
    "ambiguity-cnn": "radar",
}  # fmt: skip
# Low enough that neither side learns its few batches, and then times denormal gradients.
LEARNING_RATE = 1e-6
# One call makes PASS_COUNT passes over STEPS batches. It maps its work memory once, as does a call
# in training, which makes up to 64 steps.
STEPS, PASS_COUNT = 8, 2


@functools.cache
def load_batches(preset: str, size: int) -> list[np.ndarray]:
    windows = hfjax.dataset(preset).windows(0, STEPS * size)
    return [np.reshape(column, (STEPS, size, *column.shape[1:])) for column in windows[:2]]


def prepare_benchmark(preset: str, size: int, path: Path) -> Iterator[int]:
    """Write the weights and logits for PyTorch to match, and return hfjax's steps."""
    config = hfjax.load_config(preset)
    network, optimiser = Network(config.network, config.data.task), optax.adam(LEARNING_RATE)
    samples, label = load_batches(preset.split("-")[0], size)
    # No weight is zero or one, so that a misplaced bias or scale shows.
    rng = np.random.default_rng(0)
    arrays = {
        name: rng.uniform(-1, 1, leaf.shape) * min((4 * leaf.shape[0] / leaf.size) ** 0.5, 0.3)
        + name.endswith(("scale", "variance"))
        for layout in (network.parameters, network.statistics)
        for name, leaf in zip(layout.names, layout.leaves, strict=True)
    }
    weights = network.from_arrays(arrays)
    np.savez(
        path,
        config=config.network.model_dump_json(),
        samples=samples,
        label=label,
        learning_rate=LEARNING_RATE,
        logits=jax.jit(network.logits)(weights, samples[0]),
        **{f"weights/{name}": array for name, array in network.to_arrays(weights).items()},
    )

    @jax.jit(donate_argnums=0)
    def run_chunk(state: TrainState, samples: jax.Array, label: jax.Array) -> TrainState:
        update = functools.partial(train_step, network, optimiser, "float32")
        shape = ChunkShape(PASS_COUNT, STEPS)
        return train_chunk(update, lambda _: (samples, label), shape, state, shape.step_count)[0]

    def iterate_counts() -> Iterator[int]:
        key = jax.random.key_data(make_key(0, 0))
        state = TrainState(weights, optimiser.init(weights.parameters), key, np.int32(0))
        state, *data = jax.tree.map(jax.numpy.array, (state, samples, label))
        while True:
            state = jax.block_until_ready(run_chunk(state, *data))
            yield PASS_COUNT * STEPS * size

    return iterate_counts()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PRESETS))
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument(
        "--seconds", type=float, default=0.5, help="how long to time each side in a round"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--compiled", action="store_true", help="time torch.compile too: slow")
    parser.add_argument("--offline", action="store_true", help="do not install PyTorch")
    args = parser.parse_args()
    if unknown := set(args.names) - set(PRESETS):
        parser.error(f"no benchmark for {', '.join(unknown)}; choose from {', '.join(PRESETS)}")
    python = find_peer_python(TORCH | {"numpy": "numpy"}, args.offline)
    if python is None:
        parser.error("PyTorch is not installed, and --offline forbids installing it")

    jax.config.update("jax_platforms", "cpu")
    print(bench.describe_hardware(), flush=True)
    speedups = {}
    for name in args.names or PRESETS:
        with tempfile.TemporaryDirectory() as temporary_directory, ExitStack() as stack:
            path = Path(temporary_directory) / "reference.npz"
            implementations = {
                "hfjax": InProcessRunner(prepare_benchmark(PRESETS[name], args.batch_size, path))
            }
            for mode in ("eager", "compiled")[: 1 + args.compiled]:
                pool = stack.enter_context(WorkerPool(python, "torch_networks", [path, mode], 1, 1))
                implementations[f"torch, {mode}"] = pool
            print(f"{name}, batch {args.batch_size}; the logits differ by {pool.check_result}")
            speedups[name] = compute_speedup(
                measure_rates(implementations, args.seconds, args.rounds), "torch"
            )
    print(json.dumps({"speedup": speedups}))


if __name__ == "__main__":
    main()
