"""Complete transmissions, as an array or a file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact, UInt32

from hfjax.backend.configure import configure_jax
from hfjax.backend.dispatch import AVX512_OPTIONS
from hfjax.backend.jit_cache import cache_compiled
from hfjax.backend.mesh import jit_with_options
from hfjax.channel.fading import CONDITIONS
from hfjax.config.loader import PRESETS, load_data_config
from hfjax.config.overrides import Overrides
from hfjax.config.unused_keys import check_override_sections
from hfjax.core.errors import UserError, format_choices
from hfjax.data.config import DataConfig
from hfjax.data.synthetic.generator import make_stream_id
from hfjax.dsp.random import derive_keys, make_key
from hfjax.recordings import writer
from hfjax.waveforms import MODES

MAX_SAMPLES = 1 << 27
UNBOUNDED_MODE_S = 4.08  # CLOVER's longest burst
AWGN_SNR_DB = 10.0

ChannelSpec = str | Path | dict[str, Any] | None


def transmission(
    mode: str,
    *,
    seconds: float | None = None,
    snr_db: float | None = None,
    channel: ChannelSpec = None,
    rate_hz: float = 8000.0,
    iq: bool = False,
    offset_hz: float = 0.0,
    seed: int = 0,
    overrides: Overrides = (),
) -> Inexact[np.ndarray, " n"]:
    """Return a transmission at unit power, as float32 audio or complex64 IQ.

    Args:
        mode: One of `names()["modes"]`.
        seconds: The duration, filled with consecutive transmissions. By default, one transmission.
        snr_db: The SNR in 3 kHz. By default there is no noise, but the channel "awgn" gets 10 dB.
        channel: A channel's name, a preset or config file whose channel to use, or a table of
            impairments.
        rate_hz: The sample rate.
        iq: Whether to return complex samples.
        offset_hz: For IQ, the dial frequency minus the centre frequency.
        seed: From 0 to 2^32 - 1.
        overrides: Changes to keys under `data.channel`.

    Raises:
        UserError: A name is unknown, a value is out of range, or the mode would alias.
    """
    configure_jax()
    waveform = MODES[mode]
    snr_db = _resolve_snr_db(snr_db, channel)
    check_override_sections(overrides, ("data.channel",), "a transmission")
    section = {"modes": [mode], "rate_hz": rate_hz, "iq": iq, "offset_hz": offset_hz}
    section["channel"] = _resolve_channel(channel)
    config = load_data_config({"data": section}, overrides).data
    if snr_db is None and any(item.stage == "noise" for item in config.channel.values()):
        raise UserError("this channel shapes the noise, and there is none; pass `snr_db`")
    has_drawn_duration = seconds is None and waveform.family is not None
    if seconds is None:
        seconds = waveform.duration_s or UNBOUNDED_MODE_S
    if not 1 <= seconds * rate_hz <= MAX_SAMPLES:
        raise UserError(
            f"`seconds` must be above 0 and, at this rate, at most {MAX_SAMPLES / rate_hz:.0f}"
        )
    # Validated separately from `config`, so that another SNR reuses the compiled program.
    load_data_config({"data": {"snr_db": snr_db or 0}})
    synthesise = _compile_transmission(config, round(seconds * rate_hz))
    traced_snr_db = None if snr_db is None else np.float32(snr_db)
    samples, duration_s = synthesise(make_stream_id(seed).seed, traced_snr_db)
    # A definition's mode draws its duration, of which `waveform.duration_s` is the upper bound.
    return np.array(samples)[: round(float(duration_s) * rate_hz) if has_drawn_duration else None]


@cache_compiled
def _compile_transmission(
    config: DataConfig, sample_count: int
) -> Callable[..., tuple[Array, Array]]:
    waveform, chain = MODES[config.modes[0]], config.chain

    def synthesise_transmission(
        seed: UInt32[Array, ""], snr_db: Float[Array, ""] | None
    ) -> tuple[Array, Array]:
        payload_key, channel_key = derive_keys(make_key(0, seed), np.arange(2))
        margin = chain.margin(sample_count)
        analytic = waveform.concatenate_bursts(payload_key, sample_count, config.rate_hz, margin)
        duration_s = waveform.sample_parameters(payload_key).transmission.duration_s
        return chain(channel_key, analytic, snr_db, sample_count)[0], jnp.asarray(duration_s)

    return jit_with_options(synthesise_transmission, xla=AVX512_OPTIONS)


def _resolve_snr_db(snr_db: float | None, channel: ChannelSpec) -> float | None:
    return AWGN_SNR_DB if snr_db is None and channel == "awgn" else snr_db


def _resolve_channel(channel: ChannelSpec) -> Any:
    """The value for the config key `data.channel`."""
    if channel is None or isinstance(channel, dict) or channel in CONDITIONS:
        return channel or {}
    if channel not in PRESETS and not Path(channel).is_file():
        choices = format_choices(str(channel), [*CONDITIONS, *PRESETS])
        raise UserError(f"unknown channel {str(channel)!r}; {choices}")
    return load_data_config(channel).data.model_dump(mode="json")["channel"]


def synth(
    mode: str,
    out: str | Path,
    *,
    seconds: float | None = None,
    snr_db: float | None = None,
    channel: ChannelSpec = None,
    rate_hz: float = 8000.0,
    offset_hz: float = 0.0,
    seed: int = 0,
    overrides: Overrides = (),
    overwrite: bool = False,
) -> str:
    """Write a `transmission`, which takes the same arguments, and return a one-line description.

    `out` ends in `.wav` for audio, or in `.sigmf-meta` or `.sigmf` for IQ. Raises `UserError` if
    it cannot be written, or exists and `overwrite` is false.
    """
    path = Path(out)
    iq = writer.is_iq_path(path)
    snr_db = _resolve_snr_db(snr_db, channel)
    with writer.lock_output_recording(path, rate_hz, overwrite):
        samples = transmission(
            mode,
            seconds=seconds,
            snr_db=snr_db,
            channel=channel,
            rate_hz=rate_hz,
            iq=iq,
            offset_hz=offset_hz,
            seed=seed,
            overrides=overrides,
        )
        content = f"{len(samples) / rate_hz:.3f} s of {'IQ' if iq else 'audio'}"
        notes = [f"{mode}, {content} at {rate_hz:.10g} Hz"]
        if iq:
            notes.append(f"dial at {offset_hz:g} Hz")
        if isinstance(channel, str | Path):
            notes.append(f"channel {Path(channel).stem}")
        notes.append("no noise" if snr_db is None else f"SNR {snr_db:g} dB in 3 kHz")
        description = ", ".join(notes)
        writer.write_signal(path, samples, rate_hz, mode, description, offset_hz)
    return description
