"""Errors of the estimators, and 2G ALE's decoding rate, against SNR. It takes under a minute.

Run it from the repository's root: python -m benchmarks.measurements [--seeds 8]
"""

import argparse
import time

import numpy as np

from benchmarks.measurement_signals import (
    RATE_HZ,
    SIGNALS,
    add_noise,
    apply_fading,
    make_ale,
    receive_signal,
    shift_frequency,
)
from hfjax.estimation.ale_decoder import AleDecoder
from hfjax.estimation.analysis import measure_signal

CONDITIONS = {
    "10 dB": (10, False),
    "0 dB": (0, False),
    "-6 dB": (-6, False),
    "10 dB, fading": (10, True),
}
FREQUENCY_FIELDS = ("centre_hz", "shift_hz", "tone_spacing_hz")
ALE_SNRS_DB = (0, -4, -6, -8, -10, -12)
ALE_CALL = [("TO", "HQ1")] * 8 + [("TIS", "MOB"), ("DATA", "7@@")]


def summarise_errors(
    name: str, snr_db: float, is_fading: bool, seed_count: int
) -> tuple[str, float]:
    """Return a table cell of the trials with a baud and their largest errors, and the CPU time."""
    baud_errors, frequency_errors_hz, times_s = [], [], []
    for seed in range(seed_count):
        samples, bandwidth_hz, expected = receive_signal(name, seed, snr_db, is_fading)
        start_s = time.process_time()
        measured = measure_signal(samples, RATE_HZ, bandwidth_hz)
        times_s.append(time.process_time() - start_s)
        if measured.baud:
            baud_errors.append(abs(measured.baud / expected["baud"] - 1))
        frequency_errors_hz += [
            abs(value - expected[field])
            for field in FREQUENCY_FIELDS
            if field in expected and (value := getattr(measured, field)) is not None
        ]
    parts = [str(len(baud_errors))]
    parts += [f"{max(baud_errors):.3%}"] if baud_errors else []
    parts += [f"{max(frequency_errors_hz):.1f} Hz"] if frequency_errors_hz else []
    return ", ".join(parts), float(np.median(times_s))


def summarise_ale(snr_db: float, is_fading: bool, seed_count: int) -> str:
    """Return a table cell of the correct and the wrong addresses, from calls with two each."""
    correct_count = wrong_count = 0
    for seed in range(seed_count):
        rng = np.random.default_rng(seed)
        samples = shift_frequency(
            np.pad(make_ale(ALE_CALL), rng.integers(2000, 4000)), rng.uniform(-100, 100)
        )
        if is_fading:
            samples = apply_fading(rng, samples, 0.002, 1.0)
        decoder = AleDecoder()
        decoder.decode_excerpt(add_noise(rng, samples, snr_db), RATE_HZ)
        for role, expected in (("to", "HQ1"), ("from", "MOB7")):
            addresses = decoder.addresses[role] if decoder.addresses else []
            correct_count += expected in addresses
            wrong_count += len(set(addresses) - {expected})
    return f"{correct_count / (2 * seed_count):.0%}, {wrong_count}"


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--seeds", type=int, default=8, help="trials of each signal in each condition"
    )
    seed_count = parser.parse_args().seeds
    print_row("Signal", *CONDITIONS, "CPU, ms")
    print_row(*["---"] * (len(CONDITIONS) + 2))
    for name in SIGNALS:
        results = [
            summarise_errors(name, *condition, seed_count) for condition in CONDITIONS.values()
        ]
        print_row(name, *(cell for cell, _ in results), f"{1000 * results[0][1]:.0f}")
    print()
    print_row("Channel", *(f"{snr_db} dB" for snr_db in ALE_SNRS_DB))
    print_row(*["---"] * (len(ALE_SNRS_DB) + 1))
    for name, is_fading in (("Noise only", False), ("2 ms, 1 Hz", True)):
        print_row(
            name, *(summarise_ale(snr_db, is_fading, 3 * seed_count) for snr_db in ALE_SNRS_DB)
        )


if __name__ == "__main__":
    main()
