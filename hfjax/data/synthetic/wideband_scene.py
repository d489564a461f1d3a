"""A band of IQ with many emitters, and a box for each, as a pure function of a key.

Each emitter is synthesised at a few kHz. Its spectrum is added to the band's, so one inverse FFT
interpolates and shifts them all.
"""

import functools
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex, Float, Int, PRNGKeyArray

from hfjax.core.types import SignalParameters, SignalRecord
from hfjax.data.synthetic.wideband_config import SNR_BANDWIDTH_HZ, SceneConfig
from hfjax.dsp.dynamic_modulators import apply_gain
from hfjax.dsp.random import derive_keys, draw_complex_gaussian, draw_word
from hfjax.dsp.random_stream import RandomStream
from hfjax.dsp.split_complex import abs_squared
from hfjax.dsp.window import Window
from hfjax.waveforms import MODES, ale2g
from hfjax.waveforms.mode_group import ModeGroup, choose_start, group_modes

_POWER_FRACTION = 0.99
_MIN_BANDWIDTH_HZ = 6.0
_MIN_ON_POWER = 0.01
# Receivers' filters leave the edges of a capture unusable.
_USABLE_FRACTION = 0.94
# A transmission that is longer than the scene sometimes starts or ends within it.
_EDGE_PROBABILITY, _MAX_OFF_FRACTION = 0.4, 0.6


class Emitter(NamedTuple):
    """One emitter's box and parameters, or with a leading axis, those of all in a scene.

    Attributes:
        is_present: False for the padding of a scene's arrays, whose other fields are arbitrary.
        label: An index into `SceneConfig.modes`.
        start_s: The first sample that is on.
        end_s: The end of the last one.
        low_hz: The lower edge of the band that holds 99% of the power, from the scene's centre.
        high_hz: The upper edge.
        snr_db: The mean power while on, after fading, over the noise power in 3 kHz.
        parameters: The transmitter's nominal values. Its `centre_hz` is an audio frequency.
        address_codes: In the mode "ale2g", the ASCII of the called and the calling addresses.
        drawn: The channel's parameters, by `impairment.field`.
    """

    is_present: Bool[Array, "*emitters"]
    label: Int[Array, "*emitters"]
    start_s: Float[Array, "*emitters"]
    end_s: Float[Array, "*emitters"]
    low_hz: Float[Array, "*emitters"]
    high_hz: Float[Array, "*emitters"]
    snr_db: Float[Array, "*emitters"]
    parameters: SignalParameters
    address_codes: Int[Array, "*emitters 2 characters"]
    drawn: dict[str, Array]


class WidebandScene(NamedTuple):
    """IQ whose noise has unit power per sample at the centre, and its emitters by frequency."""

    samples: Complex[Array, " n"]
    emitters: Emitter


def synthesise_wideband_scene(config: SceneConfig, key: PRNGKeyArray) -> WidebandScene:
    """Return the scene that `key` draws. This works under `jit`, `vmap` and `scan`."""
    rng, count = RandomStream(key), config.max_emitter_count
    # A permutation uses every mode once before it repeats any.
    choices = np.resize(np.arange(len(config.modes)), count + -count % len(config.modes))
    variates = rng.draw_uniform_array(len(choices) + 2 * count + 1)
    order, snr_variates, gap_variates = jnp.split(variates, [len(choices), len(choices) + count])
    labels = jnp.take(choices, (order[:count, None] > order).sum(1))
    spectra, emitters = lax.map(
        lambda inputs: synthesise_emitter(config, *inputs),
        (labels, derive_keys(rng.next_key(), np.arange(count))),
    )
    min_count, max_count = config.emitter_count
    is_drawn = np.arange(count) + 1 <= rng.draw_uniform(min_count, max_count + 1)
    min_snr_db, max_snr_db = config.snr_db
    emitters = emitters._replace(
        is_present=emitters.is_present & is_drawn,
        snr_db=min_snr_db + (max_snr_db - min_snr_db) * snr_variates,
    )
    emitters, offset_bins = _assign_frequencies(config, emitters, gap_variates)

    sample_count, width = config.rate_hz * config.duration_s, spectra.shape[1]
    slope_db = rng.draw_uniform(*config.noise_slope_db)

    def compute_noise_gain(frequency_hz: Array) -> Array:
        return 10 ** (slope_db * frequency_hz / config.rate_hz / 20)

    # These gains make an orthonormal inverse FFT give each emitter its SNR.
    gains = 10 ** (emitters.snr_db / 20) * np.sqrt(SNR_BANDWIDTH_HZ * config.duration_s) / width
    gains *= emitters.is_present * compute_noise_gain((emitters.low_hz + emitters.high_hz) / 2)

    def add_emitter(total: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, None]:
        spectrum, gain, offset = inputs
        start = [sample_count // 2 + offset + width // 2]
        part = lax.dynamic_slice(total, start, [width]) + gain * spectrum
        return lax.dynamic_update_slice(total, part, start), None

    bin_hz = (jnp.arange(sample_count) - sample_count // 2) / config.duration_s
    noise = apply_gain(
        draw_complex_gaussian(rng.next_key(), sample_count), compute_noise_gain(bin_hz)
    )
    # The padding takes the sidelobes that fall outside the band.
    padded, _ = lax.scan(add_emitter, jnp.pad(noise, width), (spectra, gains, offset_bins))
    samples = jnp.fft.ifft(jnp.fft.ifftshift(padded[width:-width]), norm="ortho")
    return WidebandScene(samples, emitters)


def synthesise_emitter(
    config: SceneConfig, label: Int[Array, ""], key: PRNGKeyArray
) -> tuple[Complex[Array, " bins"], Emitter]:
    """Return one emitter's spectrum, and its box with frequencies from the middle bin.

    The spectrum is the shifted FFT of `config.duration_s` at `config.emitter_rate_hz`, of a signal
    that has unit power while on. `snr_db` is 0.
    """
    rate_hz = config.emitter_rate_hz
    count = rate_hz * config.duration_s
    margin = config.chain.margin(count)
    payload_key, start_key, channel_key = derive_keys(key, np.arange(3))

    def synthesise_transmission(group: ModeGroup) -> tuple[Array, SignalParameters]:
        indices = [group.mode_names.index(m) if m in group.mode_names else 0 for m in config.modes]
        mode_index = jnp.take(np.array(indices), label)
        transmission = group.draw_transmission(mode_index, payload_key, rate_hz)
        length = transmission.sample_count
        start = choose_start(draw_word(start_key), transmission.sample_count, count)
        start = _move_start(start, length, count, start_key)
        window = Window(start - margin, count + 2 * margin, rate_hz)
        signal = group.modulate(transmission, payload_key, window)
        signal = apply_gain(signal, (window.indices >= 0) & (window.indices < length))
        parameters = SignalParameters(*map(jnp.float32, transmission.parameters.transmission))
        return jnp.complex64(signal), parameters

    groups = group_modes(config.modes)
    group_indices = {mode: index for index, group in enumerate(groups) for mode in group.mode_names}
    transmitted, parameters = lax.switch(
        jnp.take(np.array([group_indices[mode] for mode in config.modes]), label),
        [functools.partial(synthesise_transmission, group) for group in groups],
    )
    received, drawn = config.chain(channel_key, transmitted, None, count)

    power = abs_squared(transmitted)[margin : margin + count]
    is_on, indices = power > _MIN_ON_POWER, jnp.arange(count)
    centre_bin = jnp.round(parameters.centre_hz * config.duration_s).astype(jnp.int32)
    spectrum = jnp.roll(jnp.fft.fft(received), count // 2 - centre_bin)
    low_hz, high_hz, energy = _measure_band(spectrum, rate_hz)
    padding_hz = jnp.maximum(_MIN_BANDWIDTH_HZ - (high_hz - low_hz), 0) / 2
    emitter = Emitter(
        is_present=is_on.any(),
        label=label,
        start_s=jnp.where(is_on, indices, count).min() / rate_hz,
        end_s=jnp.where(is_on, indices + 1, 0).max() / rate_hz,
        low_hz=low_hz - padding_hz,
        high_hz=high_hz + padding_hz,
        snr_db=jnp.float32(0),
        parameters=parameters,
        address_codes=ale2g.draw_addresses(payload_key),
        drawn=drawn,
    )
    # Fading keeps the power only on average, and `snr_db` must be this transmission's.
    return apply_gain(spectrum, jnp.sqrt(count * power.sum() / (energy + 1e-30))), emitter


def _measure_band(spectrum: Complex[Array, " bins"], rate_hz: int) -> tuple[Array, Array, Array]:
    """Return the edges, to 1 Hz, of the band that holds 99% of the energy, and that energy."""
    energy = jnp.cumsum(abs_squared(spectrum).reshape(rate_hz, -1).sum(1))
    tail = (1 - _POWER_FRACTION) / 2
    low_hz, high_hz = (energy < energy[-1] * np.float32([[tail], [1 - tail]])).sum(1) - rate_hz / 2
    return low_hz, high_hz + 1, energy[-1]


def _move_start(
    start: Int[Array, ""], length: int | Array, count: int, key: PRNGKeyArray
) -> Int[Array, ""]:
    """Sometimes move a window of `count` samples over one end of a longer transmission."""
    rng = RandomStream(derive_keys(key, 1))
    off_count = (rng.draw_uniform(0, _MAX_OFF_FRACTION) * count).astype(jnp.int32)
    moved = jnp.where(rng.draw_bernoulli(0.5), -off_count, length - count + off_count)
    return jnp.where(rng.draw_bernoulli(_EDGE_PROBABILITY) & (length > count), moved, start)


def _assign_frequencies(
    config: SceneConfig, emitters: Emitter, variates: Float[Array, " gaps"]
) -> tuple[Emitter, Int[Array, " emitters"]]:
    """Lay the emitters side by side with random gaps, and return each one's shift in bins.

    Those that do not fit in the band are dropped.
    """
    usable_hz = _USABLE_FRACTION * config.rate_hz
    widths_hz = (emitters.high_hz - emitters.low_hz + config.min_gap_hz) * emitters.is_present
    is_present = emitters.is_present & (_sum_prefixes(widths_hz) <= usable_hz)
    widths_hz *= is_present
    # Exponential gaps are those between uniformly random points.
    gaps = (1e-6 - jnp.log1p(-variates)) * jnp.append(is_present, True)
    gaps_hz = gaps[:-1] / gaps.sum() * (usable_hz - widths_hz.sum())
    centres_hz = _sum_prefixes(gaps_hz + widths_hz) - (widths_hz + usable_hz) / 2
    shifts_hz = centres_hz - (emitters.low_hz + emitters.high_hz) / 2
    offset_bins = jnp.round(shifts_hz * config.duration_s).astype(jnp.int32)
    shifts_hz = offset_bins / config.duration_s
    moved = emitters._replace(
        low_hz=emitters.low_hz + shifts_hz, high_hz=emitters.high_hz + shifts_hz
    )
    return moved._replace(is_present=is_present), offset_bins


def _sum_prefixes(values: Float[Array, " n"]) -> Float[Array, " n"]:
    """`cumsum` as one fusion. XLA's own is a tree of them, each of which takes time to compile."""
    indices = jnp.arange(len(values))
    return jnp.where(indices <= indices[:, None], values, 0).sum(1)


def list_records(config: SceneConfig, emitters: Emitter) -> list[SignalRecord]:
    """Return the true record of each of a scene's `emitters` that is present."""
    emitters = jax.device_get(emitters)
    rows = np.flatnonzero(emitters.is_present)
    return [create_record(config, jax.tree.map(operator.itemgetter(i), emitters)) for i in rows]


def create_record(config: SceneConfig, emitter: Emitter) -> SignalRecord:
    """Return the true record of one `emitter`, whose fields are NumPy values."""
    mode = config.modes[emitter.label]
    values = {
        name: float(f"{getattr(emitter.parameters, name):.6g}") or None
        for name in ("baud", "shift_hz", "tone_spacing_hz", "period_s")
    }
    addresses = None
    if mode == "ale2g":
        to, source = (bytes(codes.tolist()).decode().rstrip("@") for codes in emitter.address_codes)
        addresses = {"to": [to], "from": [source]}
    centre_hz = round(float(emitter.low_hz + emitter.high_hz) / 2, 2)
    return SignalRecord(
        start_s=round(float(emitter.start_s), 4),
        end_s=round(float(emitter.end_s), 4),
        protocol=MODES[mode].protocol,
        mode=mode,
        confidence=1.0,
        centre_hz=centre_hz,
        bandwidth_hz=round(float(emitter.high_hz - emitter.low_hz), 2),
        freq_hz=config.freq_hz and config.freq_hz + centre_hz,
        snr_db=round(float(emitter.snr_db), 2),
        baud=values["baud"],
        shift_hz=values["shift_hz"],
        tone_count=int(emitter.parameters.tone_count) or None,
        tone_spacing_hz=values["tone_spacing_hz"],
        period_s=values["period_s"],
        addresses=addresses,
    )
