"""The ambiguity function of a captured pulse, and its scale-free features.

Signals have their real and imaginary parts on the first axis and the batch on the last, and
transforms are matmuls, so that a network that starts with these exports like any other.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hfjax.backend.dispatch import block_fusion
from hfjax.core.arithmetic import ceil_div

# An image stops at 80% of the pulse's length, beyond which few samples overlap.
_BINS_PER_LAG = 1.25
_CARRIER_COUNT = 64
_CARRIER_LAG_COUNT = 8
_EPSILON = 1e-20
# A block of lags skips the samples that none of them overlaps.
_MAX_BLOCK_LAGS = 64


def _fold_lag_products(
    x: Float[Array, "2 n b"], lags: Int[np.ndarray, " lags"], length: int
) -> list[Float[Array, "half lags b"]]:
    """Fold x[n + lag] conj(x[n]), which is zero past the end, about the centre of `length` samples.

    Returns the real and imaginary parts of the sums of mirrored terms, then of their differences.
    """
    sample_count, batch_size = x.shape[1:]
    real, imag = jnp.pad(x, ((0, 0), (0, 1), (0, 0)))
    # Each result gathers from two planes of its own, since XLA would store a shared gather.
    planes = block_fusion(jnp.concatenate([real, imag, imag, -real] * 2))

    def take_rows(plane: int, indices: np.ndarray) -> Array:
        rows = plane * (sample_count + 1) + np.minimum(indices, sample_count)
        taken = jnp.take(planes, rows.ravel(), axis=0, mode="clip")
        return taken.reshape(*indices.shape, batch_size)

    def compute_products(plane: int, n: np.ndarray) -> Array:
        first, second = (take_rows(plane + k, n + lags) for k in range(2))
        return first * block_fusion(take_rows(0, n)) + second * block_fusion(take_rows(1, n))

    n = np.arange(ceil_div(length, 2))[:, None]
    return [
        compute_products(plane, n) + sign * compute_products(plane, length - 1 - n)
        for plane, sign in ((0, 1), (2, 1), (4, -1), (6, -1))
    ]


def _compute_dft(
    parts: list[Float[Array, "n *rest"]],
    times: Float[np.ndarray, " n"],
    frequencies: Float[np.ndarray, " f"],
    weight_at_zero: float = 1.0,
) -> list[Float[Array, "f *rest"]]:
    """The Fourier transform of samples at `times`, at `frequencies` in cycles per sample.

    `parts` has the real and imaginary parts that the cosines multiply, then those that the sines
    multiply. A frequency and its negative share their matmul rows.
    """
    magnitudes, row_index = np.unique(abs(frequencies), return_inverse=True)
    angle = 2 * np.pi * magnitudes[:, None] * times
    cos, sin = np.cos(angle) * np.where(times, 1, weight_at_zero), np.sin(angle)
    sign = np.sign(frequencies, dtype=np.float32)[:, None]

    def project_part(matrix: np.ndarray, part: Array) -> Array:
        columns = block_fusion(part).reshape(len(part), -1)
        rows = jnp.dot(np.float32(matrix), columns, precision="highest")
        return jnp.take(rows, row_index, axis=0, mode="clip")

    real_cos, imag_cos, real_sin, imag_sin = map(project_part, (cos, cos, sin, sin), parts)
    spectrum = real_cos + sign * imag_sin, imag_cos - sign * real_sin
    return [part.reshape(-1, *parts[0].shape[1:]) for part in spectrum]


def _compute_magnitude(x: Float[Array, "2 *n"] | list[Float[Array, "*n"]]) -> Float[Array, "*n"]:
    return jnp.sqrt(x[0] * x[0] + x[1] * x[1])


def compute_ambiguity(
    x: Float[Array, "2 n b"], lag_count: int, dopplers: Float[np.ndarray, " dopplers"]
) -> Float[Array, "dopplers lags b"]:
    """Return |sum of x[n + lag] conj(x[n]) exp(-2 pi j doppler n)|, scaled to 1 at the origin.

    Negative lags mirror these through the origin. Gain, carrier and delay have no effect.

    Args:
        x: The signals.
        lag_count: The lags are 0 to `lag_count` - 1 samples.
        dopplers: Frequencies in cycles per sample.
    """
    energy = (x * x).sum((0, 1))

    def compute_block(lags: np.ndarray) -> Array:
        # The magnitude does not depend on the origin of time. About the centre, cosines are even
        # and sines odd, so each multiplies half as many terms.
        length = max(x.shape[1] - int(lags[0]), 1)
        times = np.arange(ceil_div(length, 2)) - (length - 1) / 2
        # A sample at the centre is its own mirror image.
        spectrum = _compute_dft(_fold_lag_products(x, lags, length), times, dopplers, 0.5)
        return _compute_magnitude(spectrum) / (energy + _EPSILON)

    blocks = np.array_split(np.arange(lag_count), ceil_div(lag_count, _MAX_BLOCK_LAGS))
    return jnp.concatenate([compute_block(lags) for lags in blocks], axis=1)


def to_baseband(x: Float[Array, "2 n b"]) -> Float[Array, "2 n b"]:
    """Shift the peak of a heavily smoothed spectrum to 0 Hz, so that averaging keeps the pulse."""
    length = x.shape[1]
    carriers = np.arange(_CARRIER_COUNT) / _CARRIER_COUNT
    lags = range(min(_CARRIER_LAG_COUNT, length))

    def compute_autocorrelation(lag: int) -> Array:
        (a, b), (c, d) = x[:, lag:], x[:, : length - lag]
        return jnp.stack([(a * c + b * d).sum(0), (b * c - a * d).sum(0)])

    tapered = jnp.stack(
        [compute_autocorrelation(lag) * (1 - lag / len(lags)) for lag in lags], axis=1
    )
    spectrum = _compute_dft([*tapered] * 2, np.array(lags, float), carriers)[0]
    # A slight tilt breaks ties, which the symmetric spectrum of real audio always has.
    spectrum -= 1e-4 * tapered[0, 0] * carriers.astype(np.float32)[:, None]
    is_peak = (spectrum >= spectrum.max(0)).astype(jnp.float32)
    angle = 2 * np.pi * np.arange(length)[:, None] * carriers
    cos, sin = (
        jnp.dot(np.float32(f(angle)), is_peak, precision="highest") for f in (np.cos, np.sin)
    )
    return jnp.stack([x[0] * cos + x[1] * sin, x[1] * cos - x[0] * sin])


def resample_to_bins(
    x: Float[Array, "2 n b"], bin_counts: list[int]
) -> list[Float[Array, "2 _bins b"]]:
    """For each of `bin_counts`, sum the pulse in that many equal bins, whatever its width.

    The pulse is what lies between the leading and trailing zeros of `x`.
    """
    length = x.shape[1]
    sample_index = np.arange(length, dtype=np.float32)[:, None]
    is_nonzero = x[0] * x[0] + x[1] * x[1] > 0
    first = jnp.where(is_nonzero, sample_index, length).min(0)
    stop = jnp.where(is_nonzero, sample_index + 1, 0).max(0)
    cumulative = block_fusion(jnp.cumsum(x, axis=1))

    def sum_bins(bin_count: int) -> Array:
        edge = first + (stop - first) * np.linspace(0, 1, bin_count + 1, dtype=np.float32)[:, None]
        integer_part = jnp.clip(jnp.floor(edge), 0, length - 1)
        index = integer_part.astype(jnp.int32)[None]
        total, sample = (jnp.take_along_axis(y, index, 1, mode="clip") for y in (cumulative, x))
        total_to_edge = block_fusion(total - (integer_part + 1 - edge) * sample)
        return block_fusion(jnp.diff(total_to_edge, axis=1))

    return [sum_bins(bin_count) for bin_count in bin_counts]


def compute_images(
    x: Float[Array, "2 n b"], sizes: tuple[int, ...]
) -> list[Float[Array, "_s _s b"]]:
    """Return half of the pulse's ambiguity function, (Doppler, delay), at each of `sizes`.

    Delay is in fractions of the pulse's length, and Doppler in cycles per pulse. A smaller image
    has a narrower bandwidth, and so less noise.
    """
    bin_counts = [round(_BINS_PER_LAG * (size - 1)) for size in sizes]
    # A flat copy fixes the layout. XLA otherwise transposes the input again for every lag.
    x = block_fusion(x.ravel()).reshape(x.shape)
    pulses = resample_to_bins(block_fusion(to_baseband(x)), bin_counts)
    return [
        compute_ambiguity(pulse, size, (np.arange(size) - size // 2) / pulse.shape[1])
        for pulse, size in zip(pulses, sizes, strict=True)
    ]


def _make_log_resampler(point_count: int, bin_count: int) -> Float[np.ndarray, "bins points"]:
    """The matrix that resamples indices 1 to `point_count` - 1 on a log axis, by averaging."""
    centre = np.geomspace(1, point_count - 1, bin_count)[:, None]
    half_width = np.maximum(centre * ((point_count - 1) ** (1 / (bin_count - 1)) - 1), 1)
    weights = np.maximum(1 - abs(np.arange(point_count) - centre) / half_width, 0)
    return weights / weights.sum(1, keepdims=True)


def feature_count(bin_count: int) -> int:
    """Return the number of features that `compute_features` gives for `bin_count`."""
    return 2 * bin_count * (bin_count // 2 + 1)


def compute_features(
    image: Float[Array, "size size b"], bin_count: int
) -> Float[Array, "features b"]:
    """Return the |2-D DFT| of `image` on log axes of `bin_count`, for each sign of Doppler.

    Scaling the pulse in time shifts the image along such axes, and the magnitude is invariant to
    a shift.
    """
    size, batch_size = image.shape[1:]
    point_count = ceil_div(size, 2)
    resampler = _make_log_resampler(point_count, bin_count)
    doppler_resamplers = np.zeros((2, bin_count, size))
    doppler_resamplers[0, :, :point_count] = resampler[:, ::-1]
    doppler_resamplers[1, :, -point_count:] = resampler
    bins = np.arange(bin_count)
    dft = np.exp(-2j * np.pi * np.outer(bins, bins) / bin_count) / bin_count
    # The image is real, so half of one axis of its transform is redundant.
    doppler_matrix = (dft[: bin_count // 2 + 1] @ doppler_resamplers).reshape(-1, size)
    delay_matrix = dft @ _make_log_resampler(size, bin_count)

    def apply_matrix(subscripts: str, matrix: np.ndarray, x: Array) -> Array:
        return jnp.einsum(subscripts, np.float32(matrix), x, precision="highest")

    doppler_parts = np.stack([doppler_matrix.real, doppler_matrix.imag])
    rows = apply_matrix("pfv,vtb->pftb", doppler_parts, image)
    real, imag = delay_matrix.real, delay_matrix.imag
    spectrum = apply_matrix("qpgt,pftb->qgfb", np.array([[real, -imag], [imag, real]]), rows)
    return _compute_magnitude(spectrum).reshape(-1, batch_size)
