"""Measurements of the modem, image, radar and marker families, for `test_families`."""

import numpy as np
import pytest
from scipy import fft, ndimage


def measure_line_hz(values, rate_hz, nominal_hz):
    """The frequency of the strongest spectral line within 10% of `nominal_hz`."""
    size = fft.next_fast_len(4 * len(values), real=True)
    spectrum = abs(fft.rfft((values - values.mean()).astype(np.float32), size))
    first, last = (round(factor * nominal_hz / rate_hz * size) for factor in (0.9, 1.1))
    peak = first + spectrum[first:last].argmax()
    left, middle, right = spectrum[peak - 1 : peak + 2]
    return (peak + (right - left) / (2 * (2 * middle - left - right))) * rate_hz / size


def measure_period_s(values, rate_hz, nominal_s):
    """The lag of the highest autocorrelation within 10% of `nominal_s`."""
    spectrum = fft.fft(values - values.mean(), fft.next_fast_len(2 * len(values)))
    first, last = (round(factor * nominal_s * rate_hz) for factor in (0.9, 1.1))
    return (first + abs(fft.ifft(abs(spectrum) ** 2))[first : last + 1].argmax()) / rate_hz


def measure_frequency_hz(samples, rate_hz):
    return np.angle(samples[1:] * samples[:-1].conj()) * rate_hz / (2 * np.pi)


def extract_carrier(samples, rate_hz, carrier_hz, half_width_hz):
    is_passed = abs(fft.fftfreq(len(samples), 1 / rate_hz) - carrier_hz) < half_width_hz
    return fft.ifft(fft.fft(samples) * is_passed)


def check_period(features, rate_hz, period_s):
    """One of `features` repeats with the period, if the samples hold three periods."""
    if 0 < 3 * period_s * rate_hz < len(features[0]):
        errors_s = [
            abs(measure_period_s(values, rate_hz, period_s) - period_s) for values in features
        ]
        assert min(errors_s) < max(1.01 / rate_hz, 0.003 * period_s)


def check_scheduled_signal(samples, rate_hz, parameters, *features):
    """Some of the signal has unit power, and the frame or cycle has its period."""
    power = abs(samples) ** 2
    levels = ndimage.uniform_filter1d(power, int(min(0.1, 8 / parameters.baud + 0.02) * rate_hz))
    assert np.mean(abs(levels - 1) < 0.2) > 0.03 and 0.7 < np.percentile(levels, 98) < 2.2
    features += (samples, samples**4, power, np.log(levels + 0.01))
    check_period(features, rate_hz, float(parameters.period_s))


def check_serial_tone(samples, rate_hz, parameters, variants):
    assert any(variant.baud == pytest.approx(parameters.baud) for variant in variants)
    baud = measure_line_hz(abs(samples) ** 2, rate_hz, float(parameters.baud))
    assert baud == pytest.approx(parameters.baud, rel=3e-4)
    check_scheduled_signal(samples, rate_hz, parameters)


def check_multicarrier(samples, rate_hz, parameters, variants):
    baud, spacing_hz = float(parameters.baud), float(parameters.tone_spacing_hz)
    variant = next(
        variant
        for variant in variants
        if len(variant.data.indices) == parameters.tone_count
        and (variant.baud, variant.centre_hz) == pytest.approx((baud, float(parameters.centre_hz)))
    )
    carriers_hz = np.array(variant.data.frequencies_hz) - variant.centre_hz
    lowest_carrier = extract_carrier(samples, rate_hz, carriers_hz[0], 0.6 * baud)
    check_scheduled_signal(samples, rate_hz, parameters, lowest_carrier)
    # The symbol clock shows in the envelope, in the steps between symbols, or in one carrier.
    carrier = extract_carrier(samples, rate_hz, carriers_hz[0], 1.5 * baud)
    features = [abs(samples) ** 2, abs(carrier) ** 2, abs(np.diff(abs(samples)))]
    if variant.data.kind == "fsk":
        features = [abs(np.diff(measure_frequency_hz(samples, rate_hz))).clip(0, 50)]
    elif spacing_hz:
        lag = round(rate_hz / spacing_hz)
        products = samples[lag:] * samples[:-lag].conj()
        features.append((products * products.mean().conj()).real)
    errors = [abs(measure_line_hz(values, rate_hz, baud) / baud - 1) for values in features]
    assert min(errors) < max(3e-4, 0.2 * rate_hz / baud / len(samples))
    if variant.drift_hz_per_s:
        return
    # Each carrier has its part of the power. Pilots at the edges have the smallest.
    spectrum, frequencies_hz = abs(fft.fft(samples)) ** 2, fft.fftfreq(len(samples), 1 / rate_hz)
    cumulative = np.cumsum(fft.fftshift(spectrum), dtype=float) / spectrum.sum()
    half_width_hz = min(spacing_hz / 2 or baud, baud)
    edges_hz = carriers_hz[:, None] + [-half_width_hz, half_width_hz]
    fractions = np.diff(np.interp(edges_hz, fft.fftshift(frequencies_hz), cumulative))
    assert fractions.min() > 0.1 * fractions.mean() and fractions.sum() > 0.2
    if variant.data.count >= 8 and variant.data.kind == "data":
        # Idle runs and data correlate with opposite signs, so each part is measured separately.
        parts = np.array_split(samples, len(samples) // int(3 * rate_hz) or 1)
        period_s = np.median([measure_period_s(part, rate_hz, 1 / spacing_hz) for part in parts])
        assert period_s == pytest.approx(1 / spacing_hz, rel=0.4 / len(carriers_hz))


def check_raster(samples, rate_hz, parameters, variants):
    np.testing.assert_allclose(abs(samples), 1, atol=1e-4)
    frequency_hz = measure_frequency_hz(samples, rate_hz) + parameters.centre_hz
    lowest_hz = 1500 if variants[0].vis_code is None else 1100
    assert frequency_hz.min() == pytest.approx(lowest_hz, abs=4) and frequency_hz.max() < 2304
    line_s = sum(length_ms for _, length_ms in variants[0].line) / 1000
    check_period([frequency_hz[int(6 * rate_hz) :]], rate_hz, line_s)


def check_hellschreiber(samples, rate_hz, parameters, variants):
    assert abs(samples).max() == pytest.approx(1, abs=1e-4)
    dots = abs(samples)
    if parameters.shift_hz:
        dots = measure_frequency_hz(samples, rate_hz)
        assert np.ptp(dots) == pytest.approx(parameters.shift_hz, abs=0.5)
    column_rate_hz = variants[0].column_rate_hz
    assert measure_line_hz(dots, rate_hz, column_rate_hz) == pytest.approx(
        column_rate_hz, rel=0.003
    )


def check_pulse(samples, rate_hz, parameters, variants):
    power, period_s = abs(samples) ** 2, float(parameters.period_s)
    assert any(0.999 * v.rate_hz[0] <= 1 / period_s <= 1.001 * v.rate_hz[1] for v in variants)
    tolerance_db = variants[0].level_step_db / 2 + 1
    assert abs(10 * np.log10(power[: round(period_s * rate_hz)].mean())) < tolerance_db
    check_period([samples, samples**2], rate_hz, period_s)


def check_marker(samples, rate_hz, parameters, variants):
    power = abs(samples) ** 2
    assert np.percentile(power, 99.5) > 0.5 and power.mean() < 1.4
    if np.ptp(power) > 0.01:
        smoothed = ndimage.uniform_filter1d(power, int(0.02 * rate_hz))
        check_period([power, smoothed, abs(np.diff(smoothed))], rate_hz, float(parameters.period_s))
    variant = next(variant for variant in variants if variant.centre_hz == parameters.centre_hz)
    peak_hz = fft.fftfreq(len(samples), 1 / rate_hz)[abs(fft.fft(samples)).argmax()]
    offset_hz = abs(peak_hz + variant.centre_hz - variant.carrier_hz)
    spans_hz = [(0, 0), *(tone.hz for tone in variant.tones)]
    if variant.harmonic_limit_hz > 1000:
        spans_hz.append((variant.tones[0].hz[0], variant.harmonic_limit_hz))
    assert any(low_hz - 0.1 < offset_hz < high_hz + 0.1 for low_hz, high_hz in spans_hz)


def check_voice(samples, rate_hz, parameters, variants):
    assert np.mean(abs(samples) ** 2) == pytest.approx(1, abs=0.15)
    spectrum, frequencies_hz = abs(fft.fft(samples)) ** 2, fft.fftfreq(len(samples), 1 / rate_hz)
    # Speech has most of its power near the carrier.
    upper_fraction = spectrum[frequencies_hz > 1].sum() / spectrum[abs(frequencies_hz) > 1].sum()
    low, high = {"upper": (0, 0.48), "lower": (0.52, 1), "both": (0.49, 0.51)}[variants[0].sideband]
    assert low < upper_fraction < high


# By family: its check, and the range of the measured bandwidth over the reported one. A marker or
# a picture reports the width that it may use, of which a part of a transmission may use little.
MODEM_CHECKS = {
    "serial_tone": (check_serial_tone, 0.93, 1.15),
    "multicarrier": (check_multicarrier, 0.55, 1.4),
    "raster": (check_raster, 0.4, 1.3),
    "hellschreiber": (check_hellschreiber, 0.6, 1.4),
    "pulse": (check_pulse, 0.65, 1.2),
    "marker": (check_marker, -0.01, 1.8),
    "voice": (check_voice, 0.55, 1),
}
