"""Invented modes whose structure is random, from which a network learns to predict `unknown`.

Those that a family's table can express are in `protocols/unknown.toml`.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float, Int, PRNGKeyArray

from hfjax.core.types import SignalParameters
from hfjax.dsp import dynamic_modulators
from hfjax.dsp.codes import get_walsh_chip
from hfjax.dsp.dynamic_modulators import apply_gain, compute_symbol_time, cosine_step
from hfjax.dsp.modulator import psk
from hfjax.dsp.oscillator import accumulate_phase, make_phasor, to_phase
from hfjax.dsp.random import words_at
from hfjax.dsp.random_stream import RandomStream
from hfjax.dsp.split_complex import add_signals
from hfjax.dsp.window import Window
from hfjax.waveforms.waveform import BasicParameters, ParametricSignal, Waveform, gate_to_duration

DURATION_S = 20.0
_CENTRE_HZ, _MAX_BANDWIDTH_HZ, _MAX_GAP_S = 1750.0, 3200.0, 1.0
_MAX_CARRIER_COUNT, _MAX_CARRIER_BAUD = 128, 130
# Designers like rates that divide a sound card's clock or a telegraph standard.
_ROUND_BAUDS = (8000 / 512, 11025 / 512, 12000 / 512, 75.0, 100.0)
# (baud, carrier in Hz, roll-off)
_SERIAL_RATES = (2400.0, 1800.0, 0.3), (1600.0, 1500.0, 0.25), (1200.0, 1500.0, 0.35)

# The baseband signal and its bandwidth in Hz.
type _Invention = tuple[Complex[Array, " n"], Float[Array, ""]]


def _draw_baud(rng: RandomStream, low: float, high: float) -> Float[Array, ""]:
    baud, base = rng.draw_log_uniform(low, high), rng.draw_choice(_ROUND_BAUDS)
    rounded = base * 2 ** jnp.round(jnp.log2(baud / base))
    return jnp.clip(rng.draw_mixture(0.65, baud, rounded), low, high)


def _draw_burst_envelope(key: PRNGKeyArray, window: Window) -> Float[Array, " n"]:
    """The envelope of a link that is continuous, or that transmits in bursts."""
    rng = RandomStream(key)
    cycle_s = rng.draw_log_uniform(0.25, 6)
    gap_s = jnp.minimum(rng.draw_uniform(0.05, 0.5) * cycle_s, 0.9 * _MAX_GAP_S)
    gap_s = rng.draw_mixture(0.6, 0.0, gap_s)
    time_s = compute_symbol_time(window, 1 / cycle_s)[1] * cycle_s
    edge = cosine_step(jnp.minimum(time_s, cycle_s - gap_s - time_s) / 0.004 - 0.5)
    return jnp.where(gap_s > 0, edge, 1)


def _modulate_carriers(rng: RandomStream, window: Window, *, is_ofdm: bool) -> _Invention:
    """OFDM, or a few shaped carriers, with optional pilots, notches and a preamble of tones."""
    if is_ofdm:
        baud = _draw_baud(rng, 14, 90)
        spacing_hz = baud * rng.draw_uniform(1.03, 1.5)
        overlap = rng.draw_log_uniform(0.02, 0.3)
    else:
        baud = _draw_baud(rng, 25, _MAX_CARRIER_BAUD)
        spacing_hz = baud * rng.draw_log_uniform(1.2, 5)
        overlap = rng.draw_uniform(0.3, 1)
    width_hz = rng.draw_mixture(0.55, rng.draw_uniform(1800, 3000), rng.draw_log_uniform(250, 2500))
    count = jnp.clip(jnp.floor(width_hz / spacing_hz), 2, _MAX_CARRIER_COUNT)
    offsets = np.arange(_MAX_CARRIER_COUNT) - _MAX_CARRIER_COUNT // 2
    index = offsets + jnp.floor(count / 2)

    def draw_per_carrier() -> Float[Array, " carriers"]:
        return rng.draw_uniform_array(_MAX_CARRIER_COUNT)

    is_edge_pilot = index == rng.draw_choice([-1, -1, 0, 1]) * (count - 1)
    is_pilot = is_edge_pilot | (draw_per_carrier() < rng.draw_mixture(0.75, 0.0, 0.12))
    level = 1 + rng.draw_mixture(0.6, 0.0, 0.6) * draw_per_carrier()
    level *= 1 + is_edge_pilot * rng.draw_uniform(0, 1.5)
    is_notch = abs(index - rng.draw_uniform() * count) < rng.draw_mixture(0.8, 0.0, 0.06) * count
    level *= (index >= 0) & (index < count) & ~is_notch
    level /= jnp.linalg.norm(level)
    tone_step = jnp.ceil(count / rng.draw_uniform(2, 6))
    preamble_level = level * (index % tone_step == tone_step // 2) + 1e-3 * level
    preamble_level /= jnp.linalg.norm(preamble_level)
    preamble_length = baud * rng.draw_mixture(0.6, 0.0, rng.draw_log_uniform(0.2, 2))
    # Some repeat a known symbol in every frame.
    frame_length = rng.draw_mixture(0.6, 1e6, rng.draw_log_uniform(3, 60)).astype(jnp.int32)
    order, key = rng.draw_choice([2, 4, 4, 8]), rng.next_key()
    start_phases, phase_steps = to_phase(draw_per_carrier()), to_phase(offsets * spacing_hz / baud)

    def compute_symbols(symbol: Int[Array, " m"]) -> Complex[Array, "m carriers"]:
        symbol = symbol[:, None]
        is_preamble = symbol < preamble_length
        data = words_at(key, symbol * _MAX_CARRIER_COUNT + np.arange(_MAX_CARRIER_COUNT))[0]
        data *= ~is_pilot & ~is_preamble & (symbol % frame_length > 0)
        phase = start_phases + phase_steps * symbol.astype(jnp.uint32)
        amplitude = jnp.where(is_preamble, preamble_level, level)
        return make_phasor(phase + accumulate_phase(1 / order, data), amplitude)

    def shape_pulse(time: Array) -> Array:
        return cosine_step((0.5 - abs(time)) / overlap)

    signal = dynamic_modulators.modulate_multicarrier(
        compute_symbols, window, baud, spacing_hz, shape_pulse, max_baud=_MAX_CARRIER_BAUD
    )
    return signal, (count + 1) * spacing_hz


def _modulate_multitone(rng: RandomStream, window: Window) -> _Invention:
    """Two to four slow tones at once, each of which holds or changes its frequency."""
    width_hz, baud = rng.draw_log_uniform(100, 2400), rng.draw_log_uniform(0.4, 30)
    symbol_count, tone_count = int(DURATION_S * 30) + 2, rng.draw_choice([2, 2, 3, 4])
    overlap, mute_probability = rng.draw_log_uniform(0.005, 0.1), rng.draw_mixture(0.7, 0.0, 0.2)
    is_steady = rng.draw_bernoulli(0.15)
    parts = []
    for tone in range(4):
        position, phase, mute = rng.draw_uniform_array(3 * symbol_count).reshape(3, -1)
        tones_hz = (jnp.where(is_steady, position[0], position) - 0.5) * width_hz
        amplitude = (tone < tone_count) * (mute >= mute_probability) * rng.draw_uniform(0.6, 1.3)
        steady_phase = accumulate_phase(tones_hz[0] / baud, np.arange(symbol_count))
        phase = jnp.where(is_steady, steady_phase, to_phase(phase))
        parts.append(
            dynamic_modulators.modulate_shaped_tones(
                amplitude / jnp.sqrt(tone_count), phase, tones_hz, window, baud, overlap
            )
        )
    return add_signals(*parts), width_hz


def _modulate_sweeps(rng: RandomStream, window: Window) -> _Invention:
    """Sirens, staircases and chirps that are narrower than a radar's."""
    step_rate_hz, width_hz = 500.0, rng.draw_log_uniform(100, 2000)
    time_s = np.arange(int(DURATION_S * step_rate_hz)) / step_rate_hz
    cycle = time_s * rng.draw_log_uniform(0.3, 30) % 1
    peak, level_count = rng.draw_choice([0.01, 0.5, 0.99]), rng.draw_choice([3, 6, 1000, 1000])
    height = jnp.minimum(cycle / peak, (1 - cycle) / (1 - peak))
    tones_hz = (jnp.round(height * level_count) / level_count - 0.5) * width_hz
    return dynamic_modulators.modulate_fsk(tones_hz, window, step_rate_hz), width_hz + 200


def _modulate_serial(key: PRNGKeyArray, window: Window) -> Complex[Array, " n"]:
    """A serial tone with frames, probes and a scrambler of its own."""
    rng = RandomStream(key)
    frame_length = rng.draw_log_uniform(24, 700).astype(jnp.int32)
    scrambler_length = rng.draw_log_uniform(30, 6000).astype(jnp.int32)
    scrambler_length = rng.draw_mixture(0.5, frame_length, scrambler_length)
    probe_length = rng.draw_uniform(0, 0.5) * frame_length
    bit_count, chip_count = rng.draw_choice([1, 2, 3, 3]), rng.draw_choice([1, 1, 1, 1, 16, 32])
    scrambler_mask = rng.draw_choice([7, 7, 6, 4])
    scrambler_key, data_key = rng.next_key(), rng.next_key()

    def compute_tribits(index: Int[Array, " m"]) -> Int[Array, " m"]:
        data = (words_at(data_key, index // chip_count)[0] & 7).astype(jnp.int32)
        spread = 4 * get_walsh_chip(data, index % 8)
        data = jnp.where(chip_count > 1, spread, data << (3 - bit_count))
        scrambler = (words_at(scrambler_key, index % scrambler_length)[0] & 7).astype(jnp.int32)
        data = jnp.where(index % frame_length < probe_length, 0, data)
        return (data + (scrambler & scrambler_mask)) & 7

    modulators = [
        functools.partial(
            psk,
            compute_tribits,
            window,
            order=8,
            baud=baud,
            carrier_hz=carrier_hz,
            roll_off=roll_off,
        )
        for baud, carrier_hz, roll_off in _SERIAL_RATES
    ]
    signal = lax.switch(rng.draw_choice([0, 0, 0, 1, 2, 2]), modulators)
    envelope = _draw_burst_envelope(rng.next_key(), window)
    return gate_to_duration(apply_gain(signal, envelope), window, DURATION_S)


def _make_tunable_waveform(invent: Callable[[RandomStream, Window], _Invention]) -> Waveform:
    def sample_parameters(key: PRNGKeyArray) -> BasicParameters:
        # The signal of this call is unused, so it is not compiled.
        bandwidth_hz = invent(RandomStream(key), Window(0, 1, 8000.0))[1]
        return BasicParameters(SignalParameters(_CENTRE_HZ, bandwidth_hz, DURATION_S))

    def modulate(_: BasicParameters, key: PRNGKeyArray, window: Window) -> Complex[Array, " n"]:
        rng = RandomStream(key)
        signal = apply_gain(invent(rng, window)[0], _draw_burst_envelope(rng.next_key(), window))
        audio = dynamic_modulators.shift_frequency(signal, _CENTRE_HZ, window)
        return gate_to_duration(audio, window, DURATION_S)

    band_hz = _CENTRE_HZ - _MAX_BANDWIDTH_HZ / 2, _CENTRE_HZ + _MAX_BANDWIDTH_HZ / 2
    signal = ParametricSignal(sample_parameters, modulate)
    return Waveform("unknown", band_hz, signal, DURATION_S, is_tunable=True, max_gap_s=_MAX_GAP_S)


WAVEFORMS = {
    "unknown-carriers": _make_tunable_waveform(
        functools.partial(_modulate_carriers, is_ofdm=False)
    ),
    "unknown-ofdm": _make_tunable_waveform(functools.partial(_modulate_carriers, is_ofdm=True)),
    "unknown-chords": _make_tunable_waveform(_modulate_multitone),
    "unknown-sweeps": _make_tunable_waveform(_modulate_sweeps),
    "unknown-serial": Waveform(
        "unknown", (240.0, 3360.0), _modulate_serial, DURATION_S, max_gap_s=_MAX_GAP_S
    ),
}
