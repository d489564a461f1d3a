"""8-PSK with root-raised-cosine pulses and noise, by each peer's fastest route."""

import functools
import math
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np
from worker import measure_rate, serve_requests

SAMPLES, PER_SYMBOL, SPAN, ROLL_OFF, RATE_HZ = 1000, 4, 12, 0.35, 9600
NOISE_POWER = 0.1
DELAY, SPREAD_HZ = 19, 1.0  # CCIR poor

BatchGenerator = Callable[[int], Any]
"""Generates the given number of windows."""


def create_numpy_generator(fading: bool, device: str) -> BatchGenerator:
    """Polyphase filtering as one BLAS product, which beats SciPy's upfirdn and fftconvolve."""
    rng = np.random.Generator(np.random.SFC64())
    points = np.exp(2j * np.pi * np.arange(8) / 8).astype(np.complex64)
    step = 8
    time = (
        np.arange(step * PER_SYMBOL) / PER_SYMBOL
        - np.arange(step + SPAN)[:, None]
        + SPAN / 2
        + 1e-6
    )
    taps = np.sin(np.pi * time * (1 - ROLL_OFF)) + 4 * ROLL_OFF * time * np.cos(
        np.pi * time * (1 + ROLL_OFF)
    )
    taps *= (abs(time) < SPAN / 2) / (np.pi * time * (1 - (4 * ROLL_OFF * time) ** 2))
    taps = np.kron(taps, np.eye(2)).astype(np.float32)
    frames = math.ceil((SAMPLES + DELAY * fading) / (step * PER_SYMBOL))
    rows = np.arange(frames)[:, None] * step + np.arange(step + SPAN)

    lags_s = np.arange(SAMPLES) / RATE_HZ - np.arange(-4, 6)[:, None] / (4 * SPREAD_HZ)
    doppler = np.exp(-((np.pi * SPREAD_HZ * lags_s) ** 2))
    doppler = np.kron(doppler / np.sqrt(4 * (doppler**2).sum(0)), np.eye(2)).astype(np.float32)

    def generate_batch(count: int) -> np.ndarray:
        symbols = points.take(rng.integers(8, size=(count, rows.max() + 1), dtype=np.uint8))
        framed = symbols.take(rows, axis=1).view(np.float32).reshape(count * frames, -1)
        signal = (framed @ taps).view(np.complex64).reshape(count, -1)
        out = rng.standard_normal((count, 2 * SAMPLES), np.float32)
        out *= np.float32(np.sqrt(NOISE_POWER / 2))
        out = out.view(np.complex64)
        for first in (0, DELAY) if fading else (0,):
            ray = signal[:, first : first + SAMPLES]
            if fading:
                gain = rng.standard_normal((count, len(doppler)), np.float32) @ doppler
                ray = ray * gain.view(np.complex64)
            out += ray
        return out

    return generate_batch


def create_sionna_generator(fading: bool, device: str) -> BatchGenerator:
    import torch
    from sionna import phy

    torch.set_grad_enabled(False)
    phy.config.device = "cuda:0" if device == "cuda" else "cpu"
    source = phy.mapping.SymbolSource(
        "custom", 3, phy.mapping.Constellation("custom", 3, np.exp(2j * np.pi * np.arange(8) / 8))
    )
    upsample, awgn = phy.signal.Upsampling(PER_SYMBOL), phy.channel.AWGN()
    shape = phy.signal.RootRaisedCosineFilter(SPAN, PER_SYMBOL, ROLL_OFF)

    def generate_batch(count: int) -> Any:
        symbols = source([count, SAMPLES // PER_SYMBOL]) * PER_SYMBOL**0.5
        signal = shape(upsample(symbols), padding="same")
        if fading:
            gains = phy.utils.complex_normal([2, count, 1], 0.5)
            signal = gains[0] * signal + gains[1] * signal.roll(DELAY, 1)
        return awgn(signal, NOISE_POWER)

    return generate_batch


def create_torchsig_generator(fading: bool, device: str) -> BatchGenerator:
    """Its modulator and transforms called directly, without its data set's overhead."""
    # TorchSig imports torchaudio for a resampler that this work never calls, and torchaudio's
    # wheel does not load beside a CPU build of PyTorch.
    sys.modules["torchaudio"] = types.ModuleType("torchaudio")
    from torchsig.signals.builders.constellation import constellation_modulator_baseband
    from torchsig.transforms import functional

    rng = np.random.default_rng()

    def generate_window() -> np.ndarray:
        signal = constellation_modulator_baseband(
            "8psk", "srrc", SAMPLES, PER_SYMBOL, ROLL_OFF, rng
        )
        if fading:
            signal = functional.fading(signal, 1 / DELAY, np.ones(2), rng)
        return functional.awgn(signal, 10 * np.log10(NOISE_POWER), rng)

    return lambda count: np.stack([generate_window() for _ in range(count)])


def main(peer: str, channel: str, device: str) -> None:
    generate_batch = {
        "numpy": create_numpy_generator,
        "sionna": create_sionna_generator,
        "torchsig": create_torchsig_generator,
    }[peer](channel != "awgn", device)
    wait = sys.modules["torch"].cuda.synchronize if device == "cuda" else lambda: None
    if tuple(generate_batch(2).shape) != (2, SAMPLES):
        sys.exit(f"{peer} made windows of the wrong shape")
    power = float((abs(generate_batch(2000)) ** 2).mean())
    # TorchSig's pulses have a gain of their own.
    if peer != "torchsig" and abs(power / (1 + NOISE_POWER) - 1) > 0.1:
        sys.exit(f"{peer} made windows of power {power}")

    def run_step(count: int) -> int:
        return len(generate_batch(count))

    sizes = (1024, 16_384) if device == "cuda" else (16, 64, 256, 1024)
    steps = [functools.partial(run_step, size) for size in sizes]
    serve_requests(
        max(steps, key=lambda candidate: measure_rate(candidate, 0.3, wait)), {"power": power}, wait
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
