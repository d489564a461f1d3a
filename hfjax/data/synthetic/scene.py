"""The transmitted signals in one window, before the channel."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Complex, Float, Int, PRNGKeyArray

from hfjax.core.types import SignalParameters
from hfjax.data.config import AUDIO_HZ, DataConfig
from hfjax.data.synthetic.schedule import Source
from hfjax.dsp.dynamic_modulators import apply_gain, shift_frequency
from hfjax.dsp.oscillator import make_phasor
from hfjax.dsp.random import convert_to_index, derive_keys, draw_word, words_at
from hfjax.dsp.random_stream import RandomStream
from hfjax.dsp.split_complex import abs_squared, add_signals, map_real_imag, multiply_signals
from hfjax.dsp.window import Window
from hfjax.waveforms import MODES
from hfjax.waveforms.mode_group import ModeGroup, choose_start, select_by_mode

_EMITTER_LEVEL_RANGE_DB = 30.0
_TRUNCATION_PROBABILITY = 0.12
# The shortest truncated transmission, in multiples of `label_span`.
_MIN_TRUNCATED_SPANS = 8 / 3
# A transmission fills about this much of a sliding window, or more.
_MIN_SLIDING_OVERLAP = 1 / 3
# A window is silent if its energy is below that of a unit-power signal that is on for this
# fraction of the window or of the transmission, or for this time, whichever is shortest.
_MIN_ON_FRACTION = 0.02
_MIN_ON_S = 0.02
_MAX_ATTEMPTS = 64
# High counter words, which separate the keys that are derived for each purpose.
_EMITTER_DOMAIN, _FREQUENCY_DOMAIN, _ATTEMPT_DOMAIN = np.arange(1, 4, dtype=np.uint32)


class Scene(NamedTuple):
    """The analytic signal, with the channel's margins, and its entries for `Batch.drawn`."""

    analytic: Complex[Array, " padded"]
    drawn: dict[str, Array]


class _Timing(NamedTuple):
    """A window's first sample in the transmission, and the times at which the signal is gated on
    and off, in window lengths from the window's centre."""

    start: int | Int[Array, ""]
    on: Float[ArrayLike, ""] = -np.inf
    off: Float[ArrayLike, ""] = np.inf


type _TimingFunction = Callable[[int | Int[Array, ""]], _Timing]
"""Takes the transmission's length in samples."""


class _Emission(NamedTuple):
    """A transmission's samples in a window, in a form that is the same for every `ModeGroup`."""

    signal: Complex[Array, " padded"]
    sample_count: int | Int[Array, ""]
    parameters: SignalParameters
    is_tunable: Bool[ArrayLike, ""]


class SceneSpec(NamedTuple):
    """The traced inputs of one window's scene, or of each of a batch.

    Attributes:
        source_index: The window's source, among all of the config's.
        mode_index: The emitters' mode, in the source's group.
        is_hard_negative: Whether the transmission must miss the window's centre.
        payload_key: Draws the transmission and its frequency.
        start_key: Draws the window's position in the transmission.
    """

    source_index: Int[Array, "*batch"]
    mode_index: Int[Array, "*batch"]
    is_hard_negative: Bool[Array, "*batch"]
    payload_key: Array
    start_key: Array

    def derive_keys(self, index: Array, domain: np.uint32, is_derived: Array) -> "SceneSpec":
        """Return the spec with the keys of `index` in `domain`, where `is_derived`."""
        payload_key, start_key = (
            lax.select(is_derived, derive_keys(key, index, domain), key)
            for key in (self.payload_key, self.start_key)
        )
        return self._replace(payload_key=payload_key, start_key=start_key)


def synthesise_scene(config: DataConfig, sources: Sequence[Source], spec: SceneSpec) -> Scene:
    """Synthesise the emitters of one window. `drawn` describes the first.

    Args:
        config: What the windows contain.
        sources: Sources that include the window's, which `spec` indexes. Only their modulators are
            branches, so the rest of a scene is compiled once.
        spec: The window.
    """
    if sources[-1].group is None:
        if len(sources) == 1:
            return make_empty_scene(config)
        return lax.cond(
            spec.source_index == len(sources) - 1,
            lambda: make_empty_scene(config),
            lambda: synthesise_scene(config, sources[:-1], spec),
        )
    if not any(any(_list_max_extra_emitters(config, source)) for source in sources):
        return _synthesise_audible_emitter(config, sources, spec)

    def add_emitter(index: Array, total: Scene) -> Scene:
        emitter = _synthesise_crowd_member(config, sources, spec, index)
        return Scene(
            add_signals(total.analytic, emitter.analytic),
            jax.tree.map(functools.partial(jnp.where, index > 0), total.drawn, emitter.drawn),
        )

    emitter_count = 1 + _draw_extra_count(config, sources, spec)
    return lax.fori_loop(0, emitter_count, add_emitter, make_empty_scene(config))


def synthesise_scenes(
    config: DataConfig,
    source: Source,
    specs: SceneSpec,
    is_valid: Bool[Array, " rows"],
    window_count: int,
) -> Scene:
    """Return `synthesise_scene` of each of `specs`, stacked.

    Under `vmap`, the loop over a window's emitters would run for every window as long as for the
    largest crowd. Here the further emitters are rows of their own instead.

    Args:
        config: What the windows contain.
        source: The source of the windows.
        specs: All the windows of `source` in a run of `window_count`, and padding.
        is_valid: False for the padding, whose result is arbitrary.
        window_count: The length of the run.
    """
    weights = _list_max_extra_emitters(config, source)
    max_extra_count = source.count_max_windows(window_count, weights)
    if not max_extra_count:
        return jax.vmap(functools.partial(synthesise_scene, config, [source]))(specs)
    row_count, extra = len(is_valid), jnp.arange(max_extra_count)
    counts = jax.vmap(functools.partial(_draw_extra_count, config, [source]))(specs) * is_valid
    ends = jnp.cumsum(counts)
    # Unused extra rows get the owner `row_count`, and are dropped from the sum.
    extra_owners = (extra[:, None] >= ends).sum(1)
    owners = jnp.concatenate([jnp.arange(row_count), jnp.minimum(extra_owners, row_count - 1)])
    indices = jnp.pad(1 + extra - (ends - counts)[owners[row_count:]], (row_count, 0))
    emitters = jax.vmap(functools.partial(_synthesise_crowd_member, config, [source]))(
        jax.tree.map(lambda column: column[owners], specs), indices
    )

    def add_extra_rows(part: Array) -> Array:
        return part[:row_count].at[extra_owners].add(part[row_count:], mode="drop")

    return Scene(
        map_real_imag(add_extra_rows, emitters.analytic),
        jax.tree.map(lambda column: column[:row_count], emitters.drawn),
    )


def _get_group(source: Source) -> ModeGroup:
    assert source.group is not None
    return source.group


def _list_max_extra_emitters(config: DataConfig, source: Source) -> list[int]:
    return [
        0 if sequence.is_hard_negative else config.crowds.get(str(sequence.mode), 1) - 1
        for sequence in source.sequences
    ]


def _get_max_emitter_count(
    config: DataConfig, sources: Sequence[Source], spec: SceneSpec
) -> Int[Array, ""]:
    groups = [_get_group(source).mode_names for source in sources]
    counts = np.array([config.crowds.get(name, 1) for names in groups for name in names])
    offsets = np.cumsum([0, *map(len, groups[:-1])])
    index = select_by_mode(offsets, spec.source_index) + spec.mode_index
    return jnp.where(spec.is_hard_negative, 1, select_by_mode(counts, index))


def _draw_extra_count(
    config: DataConfig, sources: Sequence[Source], spec: SceneSpec
) -> Int[Array, ""]:
    fraction = RandomStream(spec.start_key).draw_uniform() ** 2
    return (_get_max_emitter_count(config, sources, spec) * fraction).astype(jnp.int32)


def _synthesise_crowd_member(
    config: DataConfig, sources: Sequence[Source], spec: SceneSpec, index: Int[Array, ""]
) -> Scene:
    """Emitter 0 has unit power, and the others less. A mode with no crowd keeps its keys."""
    has_crowd = _get_max_emitter_count(config, sources, spec) > 1
    spec = spec.derive_keys(index, _EMITTER_DOMAIN, has_crowd)
    emitter = _synthesise_audible_emitter(config, sources, spec)
    variate = RandomStream(derive_keys(spec.start_key, 0)).draw_uniform()
    gain = 10 ** (-_EMITTER_LEVEL_RANGE_DB / 20 * variate * (index > 0))
    return emitter._replace(analytic=apply_gain(emitter.analytic, gain))


def synthesise_emitter(config: DataConfig, sources: Sequence[Source], spec: SceneSpec) -> Scene:
    """Synthesise one transmission. The arguments are `synthesise_scene`'s, with no empty source."""
    margin = config.chain.margin(config.window)
    padded_count = config.window + 2 * margin
    compute_timing = _draw_timing(config, sources, spec)

    def get_window(timing: _Timing) -> Window:
        return Window(timing.start - margin, padded_count, config.rate_hz)

    def modulate_group(group: ModeGroup) -> _Emission:
        transmission = group.draw_transmission(spec.mode_index, spec.payload_key, config.rate_hz)
        window = get_window(compute_timing(transmission.sample_count))
        signal = group.modulate(transmission, spec.payload_key, window)
        parameters = transmission.parameters.transmission
        # Outside the branch a constant shift would be traced, and its phase rounded differently.
        if config.placement == "centred":
            shift_hz = config.centre_hz - transmission.band_centre_hz
            signal = shift_frequency(signal, shift_hz, window)
            parameters = parameters._replace(centre_hz=parameters.centre_hz + shift_hz)
        return _Emission(
            jnp.complex64(signal),
            transmission.sample_count,
            SignalParameters(*map(jnp.float32, parameters)),
            transmission.is_tunable,
        )

    branches = [functools.partial(modulate_group, _get_group(source)) for source in sources]
    # A single source's constant fields stay Python numbers.
    emission = lax.switch(spec.source_index, branches) if len(branches) > 1 else branches[0]()
    timing = compute_timing(emission.sample_count)
    signal, centre_hz = _assign_frequency(config, emission, spec.payload_key, get_window(timing))
    if config.start == "sliding":
        time = (np.arange(padded_count, dtype=np.float32) - padded_count / 2) / config.window
        signal = apply_gain(signal, jnp.asarray((time >= timing.on) & (time < timing.off)))
    parameters = emission.parameters._replace(centre_hz=centre_hz)
    return Scene(signal, _collect_drawn(config, timing.start, parameters))


def _collect_drawn(
    config: DataConfig, start: ArrayLike, transmission: SignalParameters
) -> dict[str, Array]:
    drawn = {} if config.start == "aligned" else {"start": jnp.int32(start)}
    if config.signal_parameters:
        for name, value in transmission._asdict().items():
            drawn[f"signal.{name}"] = jnp.float32(value)
    return drawn


def make_empty_scene(config: DataConfig) -> Scene:
    """Return the scene of a window with no transmission."""
    zeros = jnp.zeros(config.window + 2 * config.chain.margin(config.window))
    return Scene(lax.complex(zeros, zeros), _collect_drawn(config, 0, SignalParameters(0, 0, 0)))


def _compute_min_energy(config: DataConfig, source: Source) -> float:
    """Return the energy below which a window is silent, or 0 if no gap of `source` can hold one."""
    group = _get_group(source)
    min_overlap = config.window * (_MIN_SLIDING_OVERLAP if config.start == "sliding" else 1)
    if group.max_gap_s * config.rate_hz <= min_overlap + 0.5:
        return 0.0
    overlap = min(
        config.window, *(MODES[name].count_samples(config.rate_hz) for name in group.mode_names)
    )
    return min(_MIN_ON_FRACTION * overlap, _MIN_ON_S * config.rate_hz)


def _synthesise_audible_emitter(
    config: DataConfig, sources: Sequence[Source], spec: SceneSpec
) -> Scene:
    """Rejection sampling, so that a window in a gap is not labelled with the mode."""
    min_energies = np.float32([_compute_min_energy(config, source) for source in sources])
    if not min_energies.any():
        return synthesise_emitter(config, sources, spec)
    margin = config.chain.margin(config.window)
    min_energy = select_by_mode(min_energies, spec.source_index)

    def needs_attempt(state: tuple[Array, Array, Scene]) -> Array:
        attempt, energy, _ = state
        return (energy < min_energy) & (attempt < _MAX_ATTEMPTS)

    def run_attempt(state: tuple[Array, Array, Scene]) -> tuple[Array, Array, Scene]:
        attempt = state[0]
        # The first attempt keeps the keys, so its result does not depend on `max_gap_s`.
        attempt_spec = spec.derive_keys(attempt, _ATTEMPT_DOMAIN, attempt > 0)
        scene = synthesise_emitter(config, sources, attempt_spec)
        energy = abs_squared(scene.analytic)[margin : margin + config.window].sum()
        energy = jnp.where(spec.is_hard_negative, np.inf, energy)
        return attempt + 1, energy, scene

    initial_state = jnp.int32(0), jnp.float32(-1), make_empty_scene(config)
    return lax.while_loop(needs_attempt, run_attempt, initial_state)[2]


def _draw_timing(config: DataConfig, sources: Sequence[Source], spec: SceneSpec) -> _TimingFunction:
    """Draw the window's position once for all `sources`, for a transmission of any length."""
    if config.start == "aligned":
        return lambda length: _Timing(0)
    if config.start == "random":
        word = draw_word(spec.start_key)
        return lambda length: _Timing(choose_start(word, length, config.window))
    compute_sliding = _draw_sliding_start(config, spec.start_key)
    if not any(sequence.is_hard_negative for source in sources for sequence in source.sequences):
        return compute_sliding
    compute_missing = _draw_hard_negative(config, spec.start_key)
    select = functools.partial(jnp.where, spec.is_hard_negative)
    return lambda length: jax.tree.map(select, compute_missing(length), compute_sliding(length))


def _draw_sliding_start(config: DataConfig, key: PRNGKeyArray) -> _TimingFunction:
    """Centre the window anywhere in a transmission.

    The transmission is sometimes truncated, to resemble a shorter one.
    """
    rng, word, half_span = RandomStream(key), draw_word(key), config.label_span / 2
    overhang = round(half_span * config.window)
    on = rng.draw_uniform(-0.5, half_span)
    on = rng.draw_mixture(_TRUNCATION_PROBABILITY, on, -np.inf)
    min_off = jnp.maximum(on + _MIN_TRUNCATED_SPANS * config.label_span, -half_span)
    off = rng.draw_mixture(_TRUNCATION_PROBABILITY, rng.draw_uniform(min_off, 0.5), np.inf)

    def compute_timing(length: int | Int[Array, ""]) -> _Timing:
        start = convert_to_index(word, length + 2 * overhang) - overhang - config.window // 2
        # Only a window that lies inside the transmission is truncated, so that some signal remains.
        is_inside = (start >= 0) & (start + config.window <= length)
        return _Timing(start, jnp.where(is_inside, on, -np.inf), jnp.where(is_inside, off, np.inf))

    return compute_timing


def _draw_hard_negative(config: DataConfig, key: PRNGKeyArray) -> _TimingFunction:
    """Make a transmission end before the window's centre, or start after it."""
    rng = RandomStream(key)
    distance = rng.draw_uniform(config.label_span, 0.5)
    is_after = rng.draw_bernoulli(0.5)
    edge_position = (0.5 + jnp.where(is_after, distance, -distance)) * config.window
    edge_index = edge_position.astype(jnp.int32)
    on, off = jnp.where(is_after, distance, -np.inf), jnp.where(is_after, np.inf, -distance)
    return lambda length: _Timing(jnp.where(is_after, 0, length) - edge_index, on, off)


def _assign_frequency(
    config: DataConfig, emission: _Emission, key: PRNGKeyArray, window: Window
) -> tuple[Complex[Array, " n"], Float[ArrayLike, ""]]:
    """Move a tunable signal if `placement` is "anywhere", and return it with its centre in Hz."""
    signal, parameters = emission.signal, emission.parameters
    if config.placement != "anywhere" or emission.is_tunable is False:
        return signal, parameters.centre_hz
    rng = RandomStream(derive_keys(key, 0, _FREQUENCY_DOMAIN))
    offset_range_hz = jnp.maximum(AUDIO_HZ[1] - AUDIO_HZ[0] - parameters.bandwidth_hz, 0)
    centre_hz = sum(AUDIO_HZ) / 2 + offset_range_hz * rng.draw_uniform(-0.5, 0.5)
    # On the lower sideband the spectrum is mirrored.
    sideband = rng.draw_choice([1.0, -1.0])
    mirrored = lax.complex(signal.real, sideband * signal.imag)
    rotated = multiply_signals(mirrored, make_phasor(words_at(rng.next_key(), 0)[0]))
    moved = shift_frequency(rotated, centre_hz - sideband * parameters.centre_hz, window)

    def select_by_tunability(if_tunable: ArrayLike, otherwise: ArrayLike) -> Array:
        return jnp.where(emission.is_tunable, if_tunable, otherwise)

    return map_real_imag(select_by_tunability, moved, signal), select_by_tunability(
        centre_hz, parameters.centre_hz
    )
