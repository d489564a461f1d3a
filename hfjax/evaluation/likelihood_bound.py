"""The likelihood classifier for the paper setting: a bound on any network's accuracy.

It knows the SNR and all that the generator fixes. Log-likelihoods are relative to noise alone:
a known signal s scores (x.s - s.s / 2) / variance.
"""

import collections
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logsumexp
from jaxtyping import Array, Complex, Float

from hfjax.channel.noise import compute_noise_amplitude
from hfjax.core.errors import UserError
from hfjax.data.config import DataConfig
from hfjax.data.label_map import LabelMap
from hfjax.data.synthetic.generator import EVALUATION_STREAM, Synthesiser, make_stream_id
from hfjax.data.synthetic.schedule import list_index_sequences
from hfjax.dsp.window import Window, convert_analytic
from hfjax.evaluation.metrics import compute_metrics
from hfjax.evaluation.predictions import Predictions
from hfjax.evaluation.records import Metrics
from hfjax.waveforms import MODES, PAPER_MODES, ale2g, ale3g, clover

Likelihood = Callable[[Float[Array, "b n"], Float[Array, " b"]], Float[Array, " b"]]
"""From samples and noise variances to log-likelihoods."""
Mixer = Complex[np.ndarray, " n"]
"""The phasor that shifts a mode from its usual frequency to where the generator puts it."""

# Later samples reach BW2's data, which has too many values to list.
_MAX_WINDOW_S = 0.125
_BATCH_SIZE = 256
# Every other key must have its default, so that one added later is never ignored.
_MODELLED_KEYS = {
    *("modes", "label", "noise_class", "rate_hz", "window", "placement", "shares", "balance"),
    *("snr_db", "snr_bandwidth_hz", "signal_parameters"),
}


def is_supported(data: DataConfig) -> bool:
    """Whether the classifier models everything that `data` does to a signal."""
    default = DataConfig()
    changed_keys = {key for key, value in data if value != getattr(default, key)}
    is_modelled = changed_keys <= _MODELLED_KEYS and data.placement in ("dial", "centred")
    is_short = data.window / data.rate_hz <= _MAX_WINDOW_S
    return is_modelled and is_short and set(data.modes) <= set(PAPER_MODES)


def _log_mean_exp(scores: Float[Array, "b options"]) -> Float[Array, " b"]:
    return logsumexp(scores, axis=1) - np.log(scores.shape[1])


def _build_burst_likelihood(burst: ale3g.Burst, data: DataConfig, mixer: Mixer) -> Likelihood:
    """The window holds the fixed preamble and, in BW4, one of four payloads. BW2's first data
    symbols lie beyond it, and their tails are 50 dB down."""
    payloads = np.zeros((4 if burst.payload_bits == 2 else 1, burst.payload_bits), np.int32)
    payloads[:, :2] = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])[: len(payloads)]

    def compute_likelihood(samples: Array, variance: Array) -> Array:
        window = Window(0, data.window, data.rate_hz)
        signals = jax.vmap(lambda bits: burst.modulate(burst.build_tribits(bits), window))(payloads)
        signals = jax.vmap(lambda signal: convert_analytic(signal, data.sampling))(signals * mixer)
        return _log_mean_exp((samples @ signals.T - (signals**2).sum(1) / 2) / variance[:, None])

    return compute_likelihood


def _build_ale2g_likelihood(data: DataConfig, mixer: Mixer) -> Likelihood:
    """Sum over every first word: TO and three characters, through the Golay code."""
    time = np.arange(data.window) * ale2g.BAUD / data.rate_hz
    symbols = np.arange(int(time[-1]) + 1)
    analytic = ale2g.PULSES.sample_pulses(time[:, None] - symbols).reshape(data.window, -1)
    pulses = 2**0.5 * (analytic * mixer[:, None]).real
    codes = np.array([*map(ord, ale2g.ALPHABET)])

    @jax.jit
    def encode_words() -> Array:
        characters = jnp.stack(jnp.meshgrid(*[jnp.asarray(codes)] * 3), axis=-1).reshape(-1, 3)
        tones = ale2g.compute_word_tones(
            ale2g.pack_word(int(ale2g.WordType.TO), characters)[:, None], symbols
        )
        return jax.nn.one_hot(tones, 8).reshape(len(tones), -1).T

    def compute_likelihood(samples: Array, variance: Array) -> Array:
        by_tone = (samples @ pulses - (pulses**2).sum(0) / 2) / variance[:, None]
        return _log_mean_exp(by_tone @ encode_words())

    return compute_likelihood


def _build_clover_likelihood(
    modulation: clover.Clover, data: DataConfig, mixer: Mixer
) -> Likelihood:
    """Sum over each pulse's constellation, after a QR factoring that separates the pulses.
    The overlap with pulses already summed is slight, and enters by its mean and variance."""
    time = np.arange(data.window) * clover.BAUD / data.rate_hz
    pulses = 2**0.5 * clover.PULSES.sample_pulses(time[:, None] - np.arange(int(time[-1]) + 1))
    pulses = pulses.reshape(data.window, -1) * mixer[:, None]
    # The scan runs from the last column back, so pulses truncated by the window's end go first.
    pulses = pulses[:, np.abs(pulses).any(0)][:, ::-1]
    basis, triangle = np.linalg.qr(
        np.stack([pulses.real, -pulses.imag], -1).reshape(data.window, -1)
    )
    count = pulses.shape[1]
    triangle = triangle.reshape(count, 2, count, 2)
    phases = np.exp(2j * np.pi * np.arange(modulation.phase_count) / modulation.phase_count)
    points = np.outer(modulation.amplitudes, phases).ravel()
    points = np.stack([points.real, points.imag]).astype(np.float32)

    def compute_likelihood(samples: Array, variance: Array) -> Array:
        projections = (basis.T @ samples.T).reshape(count, 2, -1)

        def marginalise_pulse(
            carry: tuple[Array, Array], pulse: Array
        ) -> tuple[tuple[Array, Array], Array]:
            means, variances = carry
            row = jnp.asarray(triangle)[pulse]
            residual = projections[pulse] - jnp.tensordot(row, means)
            total_variance = variance + jnp.tensordot(row**2, variances)
            errors = residual[:, None] - (row[:, pulse] @ points)[..., None]
            log_likelihoods = -(errors**2 / total_variance[:, None]).sum(0) / 2
            posterior = jax.nn.softmax(log_likelihoods, axis=0)
            mean = points @ posterior
            symbol_variance = jnp.maximum(points**2 @ posterior - mean**2, 0)
            energy = projections[pulse] ** 2 / variance
            noise_only = (jnp.log(total_variance / variance) - energy).sum(0) / 2
            updated = means.at[pulse].set(mean), variances.at[pulse].set(symbol_variance)
            return updated, _log_mean_exp(log_likelihoods.T) - noise_only

        zeros = jnp.zeros_like(projections)
        _, by_pulse = lax.scan(marginalise_pulse, (zeros, zeros), jnp.arange(count), reverse=True)
        return by_pulse.sum(0)

    return compute_likelihood


def build_likelihood(mode: str | None, data: DataConfig) -> Likelihood:
    """Return the likelihood of one of the paper's modes, or with None of noise alone."""
    if mode is None:
        return lambda samples, variance: jnp.zeros_like(variance)
    shift_hz = data.centre_hz - MODES[mode].centre_hz if data.placement == "centred" else 0.0
    mixer = np.exp(2j * np.pi * shift_hz / data.rate_hz * np.arange(data.window))
    if mode in clover.MODULATIONS:
        return _build_clover_likelihood(clover.MODULATIONS[mode], data, mixer)
    if mode in ale3g.BURSTS:
        return _build_burst_likelihood(ale3g.BURSTS[mode], data, mixer)
    return _build_ale2g_likelihood(data, mixer)


def compute_likelihood_bound(data: DataConfig, seed: int, window_count: int) -> Metrics:
    """Score the classifier on the first `window_count` windows that `evaluate` uses for `seed`.

    Raises `UserError` unless `is_supported(data)`.
    """
    if not is_supported(data):
        raise UserError(
            "the likelihood bound covers the paper setting only: its modes as aligned audio at a "
            "fixed frequency in white noise, in windows of at most 125 ms"
        )
    # The prior of a mode is the fraction of window indices that the generator assigns to it.
    priors: dict[tuple[int, str | None], float] = collections.defaultdict(float)
    for sequence in list_index_sequences(data):
        priors[sequence.label, sequence.mode] += 1 / sequence.stride
    likelihoods = [build_likelihood(mode, data) for _, mode in priors]
    class_count = len(data.task.classes)
    weights = np.array([prior * np.eye(class_count)[label] for (label, _), prior in priors.items()])

    @jax.jit
    def compute_log_posterior(samples: Array, snr_db: Array) -> Array:
        variance = compute_noise_amplitude(snr_db, data.snr_bandwidth_hz, data.sampling) ** 2
        with jax.default_matmul_precision("highest"):
            by_mode = jnp.stack([likelihood(samples, variance) for likelihood in likelihoods], 1)
        return jax.nn.log_softmax(logsumexp(by_mode[..., None], axis=1, b=weights))

    batches = Synthesiser(data).host_batches(
        make_stream_id(seed, EVALUATION_STREAM), _BATCH_SIZE, 0, window_count
    )
    launched = ((batch, compute_log_posterior(batch.samples, batch.snr_db)) for batch in batches)
    return compute_metrics(
        Predictions.from_batches(launched, LabelMap(data.task.classes)), data.task.classes
    )
