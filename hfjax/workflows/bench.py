"""Speed on this machine, with compile time apart from the steady rate."""

import platform
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from hfjax.backend import jit_cache
from hfjax.backend.configure import configure_jax
from hfjax.backend.dispatch import get_policy, get_synthesis_options
from hfjax.backend.mesh import create_mesh, jit_with_options, prefetch_one, shard_over_devices
from hfjax.channel.chain import IMPAIRMENTS
from hfjax.channel.fading import CONDITIONS
from hfjax.config.experiment import load_config
from hfjax.config.loader import Overrides, Preset
from hfjax.core.errors import UserError, format_choices
from hfjax.core.machine import get_core_count
from hfjax.dsp import random
from hfjax.models.network import get_network
from hfjax.waveforms import MODES, list_hf_modes
from hfjax.workflows.dataset import dataset

Result = dict[str, Any]


def describe_hardware() -> Result:
    """Return the backend, device, core count and JAX version that a benchmark runs on."""
    configure_jax()
    devices = jax.local_devices()
    return {
        "backend": devices[0].platform,
        "device": platform.machine() if devices[0].platform == "cpu" else devices[0].device_kind,
        "devices": len(devices),
        "cores": get_core_count(),
        "jax": jax.__version__,
    }


@contextmanager
def _disable_compilation_cache() -> Iterator[None]:
    """Bypass the compilation cache, so that compile time is what a first run pays."""
    enabled = jax.config.values["jax_enable_compilation_cache"]
    try:
        jax.config.update("jax_enable_compilation_cache", False)
        reset_cache()
        yield
    finally:
        jax.config.update("jax_enable_compilation_cache", enabled)
        reset_cache()


def measure_throughput(counts: Iterator[int], seconds: float) -> Result:
    """Time, for `seconds`, a stream that yields the windows finished since it last yielded."""
    if not 0 < seconds <= 3600:
        raise UserError(f"`seconds` must be above 0 and at most 3600, not {seconds}")
    start_time = time.perf_counter()
    with _disable_compilation_cache():
        next(counts)
    compile_end_time = time.perf_counter()
    # Work that was queued while compiling must not count towards the rate.
    while time.perf_counter() - compile_end_time < seconds / 5:
        next(counts)
    warmup_end_time, window_count = time.perf_counter(), 0
    while (elapsed_s := time.perf_counter() - warmup_end_time) < seconds:
        window_count += next(counts)
    return {"windows_per_s": window_count / elapsed_s, "compile_s": compile_end_time - start_time}


def create_training_stream(
    preset: Preset, overrides: Overrides = ()
) -> tuple[Result, Iterator[int]]:
    """Return the set-up and the window counts of the real training loop, synthesis included."""
    from hfjax.training.sources import StreamingSource
    from hfjax.training.trainer import Trainer

    configure_jax()
    jit_cache.clear_caches()
    config = load_config(preset, overrides)
    one_long_epoch = {"endless": True, "epochs": 1, "steps_per_epoch": 1 << 30}
    training = config.training.model_copy(update=one_long_epoch)
    network = get_network(config.network, config.data.task)
    source = StreamingSource(config.data, training, config.seed)
    trainer = Trainer(network, source, training, config.parallel)

    def iterate_counts() -> Iterator[int]:
        previous_count = 0
        for run in trainer.train_folds(trainer.upload_run(trainer.initialise_folds(config.seed))):
            count, _ = trainer.count_windows(run)
            yield count - previous_count
            previous_count = count
        raise UserError("every fold diverged during the benchmark; lower training.learning_rate")

    setup = {
        "network": config.network.name,
        "parameters": network.parameter_count,
        "folds": training.folds,
        "batch_size": training.batch_size,
        "mapping": trainer.layout.mapping,
        "shares": trainer.layout.shard_count,
    }
    return setup, iterate_counts()


def bench_train(
    preset: Preset = "paper-modulation", *, overrides: Overrides = (), seconds: float = 10.0
) -> Result:
    """Measure the windows trained a second over all folds, synthesis included.

    Args:
        preset: A preset's name, a config file or a config.
        overrides: Changes to the config.
        seconds: How long to time, after compiling.
    """
    setup, counts = create_training_stream(preset, overrides)
    return describe_hardware() | setup | measure_throughput(counts, seconds)


def create_synthesis_stream(preset: Preset, overrides: Overrides, batch_size: int) -> Iterator[int]:
    """Yield the window counts of `Dataset.batches`."""
    jit_cache.clear_caches()
    for batch in dataset(preset, overrides=overrides).batches(batch_size):
        jax.block_until_ready(batch)
        yield batch_size


def create_noise_stream(
    batch_size: int, iq: bool = False, use_jax_random: bool = False
) -> Iterator[int]:
    """Yield window counts for 1000 samples of noise a window and nothing else."""
    mesh = create_mesh()

    def draw_window(key: jax.Array) -> jax.Array:
        if use_jax_random:
            return jax.random.normal(key, (1000,), "complex64" if iq else "float32")
        return random.draw_complex_gaussian(key, 1000) if iq else random.draw_gaussian(key, 1000)

    def draw_batch(seed: jax.Array) -> jax.Array:
        keys = random.derive_keys(random.make_key(0, seed[0]), np.arange(batch_size))
        return jax.lax.map(draw_window, keys, batch_size=get_policy().benchmark_batch_size // 8)

    sharded = shard_over_devices(mesh, draw_batch, shared=0, split=1)
    program = jit_with_options(sharded, xla=get_synthesis_options(mesh.size))
    for noise in prefetch_one(program(np.arange(mesh.size) + seed) for seed in range(1 << 30)):
        noise.block_until_ready()
        yield batch_size * mesh.size


def bench_synth(
    *, only: str = "", overrides: Overrides = (), seconds: float = 0.4
) -> Iterator[Result]:
    """Measure the windows synthesised a second, for presets, modes, channels and impairments.

    Modes are at a random start in white noise; channels and impairments act on `psk8`.
    `only` keeps the rows whose name contains that text. Each row is timed for `seconds`.
    """
    configure_jax()
    size = get_policy().benchmark_batch_size

    def make_config(**section: Any) -> Mapping[str, Any]:
        return {"data": {"modes": ["psk8"], "start": "random"} | section}

    presets: dict[str, Preset] = {f"preset {name}": name for name in ("paper-modulation", "blind")}
    modes = list_hf_modes()
    if not only:  # The modes of a family share a kernel, and so a speed.
        modes = list({MODES[name].family or name: name for name in modes}.values())
    presets |= {f"mode {name}": make_config(modes=[name]) for name in modes}
    presets |= {f"channel {name}": make_config(channel=name) for name in CONDITIONS}
    presets |= {
        f"impairment {n}": make_config(channel={n: {}}) for n in IMPAIRMENTS if n != "fading"
    }
    streams = {
        "noise alone": create_noise_stream(size),
        "noise by jax.random": create_noise_stream(size, use_jax_random=True),
    }
    streams |= {
        name: create_synthesis_stream(preset, overrides, size) for name, preset in presets.items()
    }
    chosen = [name for name in streams if only in name]
    if not chosen:
        raise UserError(f"no row's name contains {only!r}; {format_choices(only, streams)}")
    for name in chosen:
        yield {"name": name} | measure_throughput(streams.pop(name), seconds)
