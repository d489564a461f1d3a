"""How often `scan` finds and names a weak signal in white noise.

    .venv/bin/python benchmarks/weak_signals.py [--model MODEL] [--trials N] [--modes MODE ...]

A trial is 30 s of 8 kHz audio, or 120 s with one WSPR transmission, at a random frequency. The SNR
is the power while transmitting over the noise in 3 kHz. A trial is correct if the protocol with the
most energy among the records in the signal's band is the transmitted one.
"""

import argparse
import json
from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

import hfjax
from hfjax.cli.printing import print_table
from hfjax.core.types import SignalRecord
from hfjax.inference.runtime import Runtime

RATE_HZ, SNR_BANDWIDTH_HZ = 8000, 3000
SNR_OFFSETS_DB = 3, 0, -3


class Case(NamedTuple):
    protocol: str
    target_snr_db: int
    duration_s: int = 30
    half_width_hz: float = 60


CASES = {
    "ft8": Case("ft8", -17),
    "psk31": Case("psk", -14),
    "cw": Case("cw", -12),
    "rtty-45-170": Case("rtty", -10, half_width_hz=150),
    "ale2g-traffic": Case("ale2g", -8, half_width_hz=1000),
    "wspr": Case("wspr", -25, duration_s=120),
}


def synthesise_signal(mode: str, seed: int) -> tuple[np.ndarray, float]:
    """Return audio with unit power while transmitting, and its centre frequency."""
    case, rng = CASES[mode], np.random.default_rng(seed)
    sample_count = case.duration_s * RATE_HZ
    audio = hfjax.transmission(mode, seconds=None if mode == "wspr" else case.duration_s, seed=seed)
    lead_count = rng.integers(sample_count - len(audio) + 1)
    spectrum = fft.rfft(np.pad(audio, (lead_count, 0)), sample_count)
    power = np.abs(spectrum) ** 2
    low, high = np.searchsorted(np.cumsum(power), power.sum() * np.array([0.05, 0.95]))
    centre_hz = rng.uniform(400 + case.half_width_hz, 3000 - case.half_width_hz)
    audio = fft.irfft(np.roll(spectrum, round(centre_hz * case.duration_s - (low + high) / 2)))
    # Pauses between transmissions do not count, and those between Morse's elements do.
    envelope = ndimage.maximum_filter1d(np.abs(audio), RATE_HZ // 2)
    return audio / audio[envelope > 0.05 * envelope.max()].std(), centre_hz


def predict_protocol(records: list[SignalRecord], centre_hz: float, half_width_hz: float) -> str:
    energies: Counter[str] = Counter()
    for record in records:
        if abs(record.centre_hz - centre_hz) < half_width_hz:
            energies[record.protocol] += (record.end_s - record.start_s) * 10 ** (
                record.snr_db / 10
            )
    return energies.most_common(1)[0][0] if energies else "missed"


def run_trials(runtime: Runtime, mode: str, trial_count: int) -> dict[int, Counter[str]]:
    """Return the count of each prediction at each SNR."""
    case = CASES[mode]
    predictions = {case.target_snr_db + offset_db: Counter() for offset_db in SNR_OFFSETS_DB}
    for seed in range(trial_count):
        audio, centre_hz = synthesise_signal(mode, seed)
        for snr_db, counts in predictions.items():
            noise = np.random.default_rng([seed, -snr_db]).standard_normal(len(audio))
            gain = np.sqrt(10 ** (snr_db / 10) * SNR_BANDWIDTH_HZ / (RATE_HZ / 2))
            samples = (0.1 * (gain * audio + noise)).astype(np.float32)
            records = hfjax.scan(samples, runtime, rate_hz=RATE_HZ, progress=False)
            counts[predict_protocol(records, centre_hz, case.half_width_hz)] += 1
    return predictions


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", default="field")
    parser.add_argument("--trials", type=int, default=20, help="at each SNR")
    parser.add_argument("--modes", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()

    runtime, rows, summary = hfjax.serve(args.model), [("mode", "SNR (dB)", "recall", "errors")], {}
    for mode in args.modes:
        protocol, predictions = CASES[mode].protocol, run_trials(runtime, mode, args.trials)
        summary[mode] = {snr: counts[protocol] / args.trials for snr, counts in predictions.items()}
        for snr_db, counts in predictions.items():
            errors = ", ".join(f"{name} {n}" for name, n in counts.items() if name != protocol)
            recall = f"{summary[mode][snr_db]:.0%}"
            rows.append((mode, snr_db, recall, errors))
    print_table(rows)
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
