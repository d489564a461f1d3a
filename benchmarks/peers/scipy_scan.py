"""A band scanner as one would write it with SciPy, for benchmarks/scan.py.

    python benchmarks/peers/scipy_scan.py FILE.cf32 RATE_HZ [MODEL]

For each 10 s it thresholds a Welch spectrum, filters each signal out with a polyphase band-pass
filter on every core, and classifies all of its windows with the model that `hfjax scan` uses. It
prints one JSON line for each signal and block. It does not track or measure.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import fft, ndimage, signal

import hfjax
from hfjax.core.machine import get_core_count

BLOCK_S, BIN_HZ, AUDIO_CENTRE_HZ = 10, 12.5, 1700
# The filter passes +-2 kHz and stops 60 dB from +-6 kHz, so that nothing aliases into the channel.
TAPS_PER_PHASE = 8


def detect_bands(samples: np.ndarray, rate_hz: int) -> list[tuple[float, float]]:
    """Return the edges of each band that is 1.6 times above a running 20th percentile."""
    with fft.set_workers(get_core_count()):
        frequencies_hz, density = signal.welch(
            samples, rate_hz, nperseg=round(rate_hz / BIN_HZ), return_onesided=False, detrend=False
        )
    frequencies_hz, density = fft.fftshift(frequencies_hz), fft.fftshift(density)
    floor = ndimage.percentile_filter(density, 20, size=round(12_000 / BIN_HZ))
    is_signal = ndimage.binary_closing(density > 1.6 * floor, np.ones(7))
    return [
        (frequencies_hz[bins.start], frequencies_hz[bins.stop - 1])
        for (bins,) in ndimage.find_objects(ndimage.label(is_signal)[0])
        if bins.stop - bins.start > 1
    ]


def extract_audio(
    samples: np.ndarray, rate_hz: int, band_hz: tuple[float, float], audio_rate_hz: int
) -> np.ndarray:
    """Return one band as audio. Shifted taps decimate it with no mixer at the input's rate."""
    factor, centre_hz = rate_hz // audio_rate_hz, sum(band_hz) / 2
    taps = signal.firwin(TAPS_PER_PHASE * factor + 1, 4000, window=("kaiser", 5.7), fs=rate_hz)
    taps = taps * np.exp(2j * np.pi * centre_hz / rate_hz * np.arange(len(taps)))
    baseband = signal.upfirdn(taps.astype(np.complex64), samples, down=factor)
    turns = np.arange(len(baseband)) / audio_rate_hz
    baseband = baseband * np.exp(-2j * np.pi * centre_hz * turns)
    cutoff_hz = min((band_hz[1] - band_hz[0]) / 2 + 40, AUDIO_CENTRE_HZ - 100)
    baseband = signal.oaconvolve(baseband, signal.firwin(401, cutoff_hz, fs=audio_rate_hz), "same")
    return (baseband * np.exp(2j * np.pi * AUDIO_CENTRE_HZ * turns)).real.astype(np.float32)


def main(path: str, rate: str, model: str = "field") -> None:
    runtime, rate_hz, recording = hfjax.serve(model), int(rate), np.memmap(path, np.complex64, "r")
    card, block_length = runtime.card, BLOCK_S * int(rate)
    with ThreadPoolExecutor(get_core_count()) as executor:
        for start in range(0, len(recording), block_length):
            samples = np.array(recording[start : start + block_length])
            bands_hz = detect_bands(samples, rate_hz)
            futures = [
                executor.submit(extract_audio, samples, rate_hz, band_hz, int(card.rate_hz))
                for band_hz in bands_hz
            ]
            for band_hz, future in zip(bands_hz, futures, strict=True):
                audio = future.result()
                windows = np.resize(audio, (max(len(audio) // card.window, 1), card.window))
                index = np.exp(runtime.log_probabilities(windows)).mean(0).argmax()
                times = {"start_s": start / rate_hz, "end_s": (start + len(samples)) / rate_hz}
                centre_hz = float(sum(band_hz) / 2)
                print(
                    json.dumps(times | {"centre_hz": centre_hz, "protocol": card.protocols[index]})
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
