"""Test signals for the estimators, in plain NumPy and independent of hfjax's generators."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.fft

RATE_HZ = 8000.0


class Transmission(NamedTuple):
    """Complex samples at `RATE_HZ` with unit power while on, and their true measurements."""

    samples: np.ndarray
    expected: dict[str, Any]


def make_times(duration_s: float) -> np.ndarray:
    """Return the time of each sample."""
    return np.arange(round(duration_s * RATE_HZ)) / RATE_HZ


def modulate_tones(tones_hz: np.ndarray, lengths_s: np.ndarray, duration_s: float) -> np.ndarray:
    """Return continuous-phase FSK of `tones_hz`, where NaN is silence, with exact edge times."""
    times_s, edges_s = make_times(duration_s), np.concatenate([[0], np.cumsum(lengths_s)])
    turns = np.concatenate([[0], np.cumsum(np.nan_to_num(tones_hz) * lengths_s)])
    is_on = np.append(np.isfinite(tones_hz), False)[np.searchsorted(edges_s, times_s, "right") - 1]
    return is_on * np.exp(2j * np.pi * np.interp(times_s, edges_s, turns))


def make_fsk(
    rng: np.random.Generator,
    duration_s: float,
    baud: float,
    shift_hz: float,
    frame: Callable[[], list[tuple[float, float]]] | None = None,
) -> Transmission:
    """Return binary FSK from repeated calls to `frame`: a list of (bit or NaN, length)."""
    frame = frame or (lambda: [(bit, 1) for bit in rng.integers(2, size=100)])
    elements: list[tuple[float, float]] = []
    total_length = 0.0
    while total_length < duration_s * baud:
        elements += (part := frame())
        total_length += sum(length for _, length in part)
    bits, lengths = np.array(elements).T
    expected = {"modulation": "fsk", "baud": baud, "shift_hz": shift_hz, "tone_count": 2}
    return Transmission(
        modulate_tones((bits - 0.5) * shift_hz, lengths / baud, duration_s), expected
    )


def make_rtty(
    rng: np.random.Generator,
    duration_s: float,
    baud: float,
    shift_hz: float,
    stop_bits: float = 1.5,
    max_pause_bits: float = 0.0,
) -> Transmission:
    """Return 5-bit start-stop FSK with a high mark, and random pauses between the characters."""

    def make_character() -> list[tuple[float, float]]:
        data = [(bit, 1) for bit in rng.integers(2, size=5)]
        return [(0, 1), *data, (1, stop_bits + rng.uniform(0, max_pause_bits))]

    samples, expected = make_fsk(rng, duration_s, baud, shift_hz, make_character)
    return Transmission(samples, expected | {"inverted": False})


def make_sitor(rng: np.random.Generator, duration_s: float, baud: float) -> Transmission:
    """Return SITOR-A blocks of three 4:3 characters, whose clock restarts in every burst."""

    def make_block() -> list[tuple[float, float]]:
        bits = rng.permuted(np.tile([1, 1, 1, 1, 0, 0, 0], (3, 1)), axis=1).ravel()
        delay = rng.uniform(0, 0.6)
        return [(np.nan, delay), *((bit, 1) for bit in bits), (np.nan, 24 - delay)]

    samples, expected = make_fsk(rng, duration_s, baud, 170, make_block)
    return Transmission(samples, expected | {"period_s": 45 / baud, "inverted": False})


def make_mfsk(
    rng: np.random.Generator, duration_s: float, baud: float, tone_count: int, spacing_hz: float
) -> Transmission:
    """Return continuous-phase MFSK of random tones."""
    tones = rng.integers(tone_count, size=int(duration_s * baud) + 2) - (tone_count - 1) / 2
    samples = modulate_tones(tones * spacing_hz, np.full(len(tones), 1 / baud), duration_s)
    expected = {"baud": baud, "tone_count": tone_count, "tone_spacing_hz": spacing_hz}
    return Transmission(samples, {"modulation": "mfsk"} | expected)


def make_psk(
    rng: np.random.Generator, duration_s: float, baud: float, order: int, roll_off: float | None
) -> Transmission:
    """Return PSK with root-raised-cosine pulses, or cosine transitions if `roll_off` is None."""
    positions = make_times(duration_s) * baud
    symbols = np.exp(2j * np.pi * rng.integers(order, size=int(positions[-1]) + 14) / order)
    grid = np.linspace(-6, 6, 1537) + 1e-6
    if roll_off is None:
        pulse = np.cos(np.pi / 2 * grid.clip(-1, 1)) ** 2
    else:
        ramp = 4 * roll_off * grid
        pulse = np.sin(np.pi * grid * (1 - roll_off)) + ramp * np.cos(np.pi * grid * (1 + roll_off))
        pulse /= np.pi * grid * (1 - ramp**2)
    indices, fractions = positions.astype(int), positions % 1
    lookup = np.rint(fractions * 128).astype(int)
    samples = sum(symbols[indices + tap] * pulse[lookup + 128 * (11 - tap)] for tap in range(12))
    return Transmission(samples / np.std(samples), {"modulation": "psk", "baud": baud})


def make_ofdm(
    rng: np.random.Generator, duration_s: float, baud: float, tone_count: int, spacing_hz: float
) -> Transmission:
    """Return QPSK carriers with rectangular symbols, whose excess length is a cyclic prefix."""
    positions = make_times(duration_s) * baud
    symbols = 1j ** rng.integers(4, size=(int(positions[-1]) + 1, tone_count))
    offsets_hz = (np.arange(tone_count) - (tone_count - 1) / 2) * spacing_hz
    step_count = 2048
    shapes = symbols @ np.exp(
        2j * np.pi * np.outer(offsets_hz, np.arange(step_count) / step_count / baud)
    )
    samples = shapes[positions.astype(int), (positions % 1 * step_count).astype(int)]
    expected = {"baud": baud, "tone_count": tone_count, "tone_spacing_hz": spacing_hz}
    return Transmission(samples / tone_count**0.5, {"modulation": "multicarrier"} | expected)


def encode_ale_word(word_type: str, text: str) -> list[int]:
    """Return a 2G ALE word's 49 tones, with the Golay code computed from its cyclic generator."""
    value = ["DATA", "THRU", "TO", "TWAS", "FROM", "TIS", "CMD", "REP"].index(word_type)
    for character in text:
        value = value << 7 | ord(character)
    codewords = []
    for data, inversion in ((value >> 12, 0), (value & 0xFFF, 0xFFF)):
        remainder = data << 11
        for shift in range(11, -1, -1):
            remainder ^= (remainder >> (11 + shift) & 1) * 0xAE3 << shift
        cyclic = data << 11 | remainder
        codewords.append(f"{(cyclic << 1 | cyclic.bit_count() % 2) ^ inversion:024b}")
    bits = ("".join(map("".join, zip(*codewords, strict=True))) + "0") * 3
    tribits = ["000", "001", "011", "010", "110", "111", "101", "100"]
    return [tribits.index(bits[first : first + 3]) for first in range(0, len(bits), 3)]


def make_ale(words: list[tuple[str, str]], baud: float = 125.0) -> np.ndarray:
    """Return 2G ALE of `words`, each a type and three characters, centred on 0 Hz."""
    tones = np.concatenate([encode_ale_word(*word) for word in words])
    return modulate_tones(
        2 * baud * (tones - 3.5), np.full(len(tones), 1 / baud), len(tones) / baud
    )


def apply_fading(
    rng: np.random.Generator, samples: np.ndarray, delay_s: float, spread_hz: float
) -> np.ndarray:
    """Return `samples` through two equal Rayleigh paths with Gaussian Doppler spectra."""
    knots_s = np.arange(4096) / (32 * spread_hz)
    shape = np.exp(-np.square(scipy.fft.fftfreq(len(knots_s), knots_s[1]) / spread_hz))
    gains = scipy.fft.ifft(shape * generate_noise(rng, 2 * len(shape)).reshape(2, -1))
    gains /= np.std(gains) * 2**0.5
    first, second = (np.interp(np.arange(len(samples)) / RATE_HZ, knots_s, gain) for gain in gains)
    return first * samples + second * np.roll(samples, round(delay_s * RATE_HZ))


def generate_noise(rng: np.random.Generator, sample_count: int) -> np.ndarray:
    """Return complex Gaussian noise of unit power."""
    return rng.standard_normal(2 * sample_count).view(complex) / 2**0.5


def add_noise(rng: np.random.Generator, samples: np.ndarray, snr_db: float) -> np.ndarray:
    """Return `samples` of unit power with white noise, at `snr_db` in 3 kHz."""
    deviation = (RATE_HZ / 3000 * 10 ** (-snr_db / 10)) ** 0.5
    return (samples + deviation * generate_noise(rng, len(samples))).astype(np.complex64)


def shift_frequency(samples: np.ndarray, offset_hz: float) -> np.ndarray:
    """Return `samples` moved up by `offset_hz`."""
    return samples * np.exp(2j * np.pi * offset_hz / RATE_HZ * np.arange(len(samples)))


def measure_bandwidth(samples: np.ndarray) -> float:
    """Return the width in Hz that holds 99% of the power of noiseless `samples`."""
    sums = np.cumsum(np.abs(scipy.fft.fftshift(scipy.fft.fft(samples))) ** 2)
    return float(np.ptp(np.searchsorted(sums / sums[-1], [0.005, 0.995])) * RATE_HZ / len(samples))


# Each takes a generator, a duration, and the factor by which the transmitter's clock is fast.
SIGNALS: dict[str, Callable[[np.random.Generator, float, float], Transmission]] = {
    "RTTY 45.45 Bd, 170 Hz": lambda rng, length_s, clock: make_rtty(
        rng, length_s, 45.45 * clock, 170
    ),
    "RTTY 50 Bd, 450 Hz, with pauses": lambda rng, length_s, clock: make_rtty(
        rng, length_s, 50 * clock, 450, 1, 3
    ),
    "SITOR-A bursts": lambda rng, length_s, clock: make_sitor(rng, length_s, 100 * clock),
    "FSK 75 Bd, 850 Hz": lambda rng, length_s, clock: make_fsk(rng, length_s, 75 * clock, 850),
    "FSK 300 Bd, 200 Hz": lambda rng, length_s, clock: make_fsk(rng, length_s, 300 * clock, 200),
    "MSK 200 Bd": lambda rng, length_s, clock: make_fsk(rng, length_s, 200 * clock, 100 * clock),
    "4-FSK 1.46 Bd": lambda rng, length_s, clock: make_mfsk(rng, length_s, 1.465 * clock, 4, 1.465),
    "4-FSK 100 Bd": lambda rng, length_s, clock: make_mfsk(rng, length_s, 100 * clock, 4, 100),
    "8-FSK 6.25 Bd": lambda rng, length_s, clock: make_mfsk(rng, length_s, 6.25 * clock, 8, 6.25),
    "8-FSK 125 Bd": lambda rng, length_s, clock: make_mfsk(rng, length_s, 125 * clock, 8, 250),
    "32-FSK 31.25 Bd": lambda rng, length_s, clock: make_mfsk(
        rng, length_s, 31.25 * clock, 32, 31.25
    ),
    "BPSK 31.25 Bd": lambda rng, length_s, clock: make_psk(rng, length_s, 31.25 * clock, 2, None),
    "QPSK 250 Bd": lambda rng, length_s, clock: make_psk(rng, length_s, 250 * clock, 4, 0.35),
    "8-PSK 2400 Bd": lambda rng, length_s, clock: make_psk(rng, length_s, 2400 * clock, 8, 0.2),
    "OFDM, 39 carriers": lambda rng, length_s, clock: make_ofdm(
        rng, length_s, 44.44 * clock, 39, 56.25
    ),
}


def receive_signal(
    name: str, seed: int, snr_db: float, is_fading: bool = False
) -> tuple[np.ndarray, float, dict[str, Any]]:
    """Return 10 s of one of `SIGNALS`, its 99% bandwidth in Hz, and its true measurements.

    The clock is up to 0.8% wrong, and the centre up to 5% of the bandwidth, as a detector's may be.
    Fading is ITU-R F.1487's mid-latitude moderate channel: 1 ms and 0.5 Hz.
    """
    rng = np.random.default_rng(seed)
    samples, expected = SIGNALS[name](rng, 10.2, rng.uniform(0.992, 1.008))
    samples = samples[rng.integers(1600) :][: int(10 * RATE_HZ)]
    bandwidth_hz = measure_bandwidth(samples)
    centre_hz = rng.uniform(-0.05, 0.05) * bandwidth_hz
    samples = shift_frequency(samples, centre_hz)
    if is_fading:
        samples = apply_fading(rng, samples, 0.001, 0.5)
    return add_noise(rng, samples, snr_db), bandwidth_hz, expected | {"centre_hz": centre_hz}
