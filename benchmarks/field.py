"""How a model does on synthetic bursts in real noise.

    .venv/bin/python benchmarks/field.py NOISE.wav [NOISE.wav ...] [--model MODEL]

Each clip is one burst, or 3.9 s of a long transmission, through ccir-poor and up to 150 Hz off
tune. The recorded noise is added at an SNR in 3 kHz. A clip's prediction is the protocol that
`classify` gives most of its time, noise aside.
"""

import argparse
import json
from collections import Counter, defaultdict

import jax
import numpy as np
from scipy import signal

import hfjax
from hfjax.core.types import Sampling
from hfjax.recordings.reader import open_recording
from hfjax.waveforms import MODES, PAPER_MODES

RATE_HZ, CLIP = 8000, 31_200
SERIAL_TONES = "ale3g", "mil110a", "stanag4285"


def load_unit_noise(path: str) -> np.ndarray:
    """A recording, scaled to unit power from 150 to 3150 Hz."""
    segments = open_recording(path).read_segments(Sampling(RATE_HZ, False, 0))
    noise = np.concatenate([block for segment in segments for block in segment.blocks])
    frequency_hz, density = signal.welch(noise, RATE_HZ)
    return noise / np.sqrt(density[abs(frequency_hz - 1650) < 1500].sum() * frequency_hz[1])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("noise", nargs="+")
    parser.add_argument("--model", default="field")
    parser.add_argument("--snr-db", type=float, default=0)
    parser.add_argument("--clips", type=int, default=100, help="of each mode")
    args = parser.parse_args()

    modes = [*PAPER_MODES, "mil110a", "stanag4285"]
    channel = {"fading": {"conditions": ["ccir-poor"]}, "tuning": {"error_hz": [-150, 150]}}
    data = {"modes": modes, "window": CLIP, "start": "random", "snr_db": 200, "channel": channel}
    clips = jax.device_get(hfjax.dataset({"data": data}, 4242).windows(0, args.clips * len(modes)))
    runtime, noises = hfjax.serve(args.model), [*map(load_unit_noise, args.noise)]
    rng, predictions = np.random.default_rng(0), defaultdict(Counter)
    for clip, label in zip(clips.samples, clips.label, strict=True):
        noise = noises[rng.integers(len(noises))]
        noise = noise.take(rng.integers(len(noise)) + np.arange(CLIP), mode="wrap")
        seconds = Counter(noise=1e-9)
        for segment in hfjax.classify(
            clip + noise * 10 ** (-args.snr_db / 20), runtime, rate_hz=RATE_HZ
        ):
            seconds[segment.protocol] += (segment.end_s - segment.start_s) * (
                segment.protocol != "noise"
            )
        predictions[modes[label]][seconds.most_common(1)[0][0]] += 1

    by_protocol = defaultdict(Counter)
    for mode in modes:
        print(f"{mode:14}", dict(predictions[mode].most_common()))
        by_protocol[MODES[mode].protocol] += predictions[mode]
    result = {name: counts[name] / counts.total() for name, counts in by_protocol.items()}
    result["serial_tone_confusion"] = max(
        sum(by_protocol[expected][other] for other in SERIAL_TONES if other != expected)
        / by_protocol[expected].total()
        for expected in SERIAL_TONES
    )
    print(json.dumps({name: round(fraction, 4) for name, fraction in result.items()}))


if __name__ == "__main__":
    main()
