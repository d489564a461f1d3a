"""The simulated band of `listen`, from clips that are synthesised once and kept on disk."""

import contextlib
import hashlib
import json
import zipfile
from dataclasses import asdict
from importlib import resources
from pathlib import Path

import numpy as np

from hfjax.core.errors import UserError
from hfjax.core.files import lock_output_file, write_atomically
from hfjax.core.machine import get_cache_directory
from hfjax.core.types import SignalRecord
from hfjax.data.synthetic.simulated_band import CLIP_RATE_HZ, Clip, SimulatedBand

_PRESET = "wideband"
_CLIPS_PER_MODE, _MAX_REPEAT_COUNT = 2, 5
_FADING_DEPTH = 0.3
_CACHE_VERSION = 2
_SLOTS_S = {"ft8": 15.0}
_HZ_PER_SIGNAL, _MAX_SIGNAL_COUNT = 6000.0, 50


def create_simulated_band(
    rate_hz: float, signal_count: int | None = None, seed: int = 0
) -> SimulatedBand:
    """Return an unbounded band with the modes of the `wideband` preset.

    Args:
        rate_hz: The sample rate, from 16 kHz.
        signal_count: About this many are on at a time. By default one in 6 kHz, up to 50.
        seed: Draws the noise and the schedule.

    Raises:
        UserError: An argument is out of range.
    """
    if signal_count is None:
        signal_count = int(min(rate_hz / _HZ_PER_SIGNAL, _MAX_SIGNAL_COUNT))
    return SimulatedBand(load_clips(), rate_hz, signal_count, seed, fading_depth=_FADING_DEPTH)


def load_clips() -> list[Clip]:
    """Return the clips from the cache, or synthesise and cache them. Only that imports JAX."""
    preset = resources.files("hfjax.config").joinpath("presets", f"{_PRESET}.toml").read_bytes()
    digest = hashlib.sha256(preset).hexdigest()[:16]
    path = get_cache_directory() / f"clips-{_CACHE_VERSION}-{digest}.npz"
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, EOFError, zipfile.error):
        return _read_clips(path)
    clips = _synthesise_clips()
    # A read-only home, or another job that is writing the same file, only costs time.
    with contextlib.suppress(OSError, UserError), lock_output_file(path, overwrite=True):
        _write_clips(path, clips)
    return clips


def _create_clip(samples: np.ndarray, record: SignalRecord, is_continuous: bool) -> Clip:
    repeat_count = _MAX_REPEAT_COUNT if is_continuous else 1
    return Clip(samples, record, repeat_count, _SLOTS_S.get(record.protocol))


def _synthesise_clips() -> list[Clip]:
    import jax

    from hfjax.backend.configure import configure_jax
    from hfjax.backend.dispatch import FAST_COMPILE_OPTIONS
    from hfjax.backend.mesh import jit_with_options
    from hfjax.config.loader import load_scene_config
    from hfjax.data.synthetic.wideband_scene import create_record, synthesise_emitter
    from hfjax.dsp.random import make_key

    configure_jax()
    # A faded clip's level would jump each time that it repeats.
    config = load_scene_config(_PRESET).scene.model_copy(update={"channel": {}})
    assert config.emitter_rate_hz == CLIP_RATE_HZ
    synthesise = jit_with_options(
        lambda label, seed: synthesise_emitter(config, label, make_key(0, seed)),
        FAST_COMPILE_OPTIONS,
    )
    clips = []
    for seed in range(_CLIPS_PER_MODE * len(config.modes)):
        label = np.int32(seed % len(config.modes))
        spectrum, emitter = jax.device_get(synthesise(label, np.uint32(seed)))
        record = create_record(config, emitter)
        centred = np.roll(spectrum, -round(record.centre_hz * config.duration_s))
        samples = np.fft.ifft(np.fft.ifftshift(centred))
        samples = samples[round(record.start_s * CLIP_RATE_HZ) : round(record.end_s * CLIP_RATE_HZ)]
        is_continuous = bool(emitter.parameters.duration_s > config.duration_s)
        if emitter.is_present:
            clips.append(_create_clip(samples, record, is_continuous))
    return clips


def _write_clips(path: Path, clips: list[Clip]) -> None:
    header = json.dumps([(asdict(clip.record), clip.max_repeat_count > 1) for clip in clips])
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, *(clip.samples for clip in clips), header=header)


def _read_clips(path: Path) -> list[Clip]:
    with np.load(path) as arrays:
        return [
            _create_clip(arrays[f"arr_{index}"], SignalRecord(**fields | {"candidates": ()}), flag)
            for index, (fields, flag) in enumerate(json.loads(arrays["header"].item()))
        ]
