"""The one transform under detection and channelisation: Hann frames that overlap by half.

Such frames sum to the input, so the inverse transform of any run of bins is that band's samples.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.fft
from jaxtyping import Complex64, Float32, Inexact

from hfjax.core.errors import UserError
from hfjax.core.machine import has_cuda_plugin
from hfjax.core.types import Sampling
from hfjax.recordings.blocks import Block

STEP_FRAMES = 4
GROUP_BINS = 64

_HOP_S = 0.08
_MAX_HOP = 1 << 21
# Below this rate, starting JAX takes longer than the transforms of a few minutes.
_MIN_ACCELERATED_RATE_HZ = 4e6
_MIN_RATE_HZ, _MAX_RECEIVER_RATE_HZ = 1000, 24_000
# The DC estimate averages this many steps, so a keyed signal at 0 Hz keeps its modulation.
_DC_STEPS = 16


class FrameGrid:
    """The times of frames and the frequencies of bins. Frame `i` is centred on sample `i * hop`.

    Raises:
        UserError: `sampling.rate_hz` is below 1 kHz.
    """

    def __init__(self, sampling: Sampling) -> None:
        if not sampling.rate_hz >= _MIN_RATE_HZ:
            raise UserError(
                f"scanning needs a rate of at least {_MIN_RATE_HZ} Hz, not {sampling.rate_hz:g} Hz"
            )
        self.rate_hz, self.iq = sampling.rate_hz, sampling.iq
        self.hop: int = min(scipy.fft.next_fast_len(round(self.rate_hz * _HOP_S)), _MAX_HOP)
        self.hop_s = self.hop / self.rate_hz
        self.bin_hz = self.rate_hz / (2 * self.hop)
        self.bin_count = 2 * self.hop if self.iq else self.hop + 1
        self.dc_bin = self.hop if self.iq else 0
        self.band_hz = (-self.rate_hz / 2 if self.iq else 0.0, self.rate_hz / 2)
        self.may_have_passband = not self.iq or self.rate_hz <= _MAX_RECEIVER_RATE_HZ
        """Whether the input may have come through a receiver's filter, which shapes its noise."""
        self.scale = float(np.sqrt(1 / (0.75 * self.hop * self.rate_hz)))
        """The window's gain, with which a bin's squared magnitude is a power per Hz."""

    def to_hz(self, bin_index: float) -> float:
        """Return the frequency of the middle of a bin."""
        return (bin_index - self.dc_bin) * self.bin_hz

    def to_bin(self, frequency_hz: float) -> int:
        """Return the bin that holds `frequency_hz`."""
        return round(frequency_hz / self.bin_hz) + self.dc_bin

    def create_window(self) -> Inexact[np.ndarray, " frame"]:
        """Return the analysis window, with the type of the samples."""
        window = self.scale * np.sin(np.pi * np.arange(2 * self.hop) / (2 * self.hop)) ** 2
        if self.iq:
            window[1::2] *= -1  # This puts the lowest frequency in bin 0.
        else:
            window *= np.sqrt(2)  # This counts the negative frequencies' power.
        return window.astype(np.complex64 if self.iq else np.float32)


@dataclass(frozen=True)
class Step:
    """Up to `STEP_FRAMES` consecutive frames of a run of samples that has no gap.

    Attributes:
        first_frame: The index, within the run, of the first row of `spectra`.
        power: The squared magnitude of `spectra`, without the rows that reach outside the run.
        group_power: The sum of `power` over each `GROUP_BINS` bins.
        end_s: The end of the samples that the frames cover, from the stream's first sample.
    """

    first_frame: int
    spectra: Complex64[np.ndarray, "frames bins"]
    power: Float32[np.ndarray, "complete_frames bins"]
    group_power: Float32[np.ndarray, "complete_frames groups"]
    run_start_s: float
    end_s: float
    arrival_s: float
    is_run_end: bool


def transform_hops(
    hops: Inexact[Any, "rows hop"], window: Inexact[Any, " frame"], dc: Any, xp: Any = np
) -> tuple[Any, Any, Any]:
    """Return `Step.spectra`, `power` and `group_power` of the frames in `hops`, less `dc`.

    `xp` is NumPy, or `jax.numpy` under `jax.jit`.
    """
    frames = xp.concat([hops[:-1], hops[1:]], axis=1)
    frames -= dc
    frames *= window
    fft, options = (scipy.fft, {"overwrite_x": True}) if xp is np else (xp.fft, {})
    spectra = (fft.fft if xp.iscomplexobj(frames) else fft.rfft)(frames, **options)
    power = xp.abs(spectra)
    power *= power
    group_count = power.shape[1] // GROUP_BINS
    groups = power[:, : group_count * GROUP_BINS].reshape(len(power), group_count, GROUP_BINS)
    return spectra, power, xp.einsum("fgb->fg", groups)


type Transform = Callable[[np.ndarray, Any], tuple[np.ndarray, np.ndarray, np.ndarray]]


def create_transform(grid: FrameGrid, uses_jax: bool) -> Transform:
    """Return `transform_hops` as a function of `hops` and `dc`, on NumPy or on JAX's device."""
    window = grid.create_window()
    if not uses_jax:
        return lambda hops, dc: transform_hops(hops, window, dc)
    import jax

    compiled = jax.jit(functools.partial(transform_hops, xp=jax.numpy))
    device_window = jax.device_put(window)
    return lambda hops, dc: jax.device_get(compiled(hops, device_window, dc))


class _Run:
    """Divides the samples between two gaps into steps."""

    def __init__(self, grid: FrameGrid, transform: Transform, first_index: int) -> None:
        self._grid, self._transform, self._first_index = grid, transform, first_index
        self._hops = np.zeros((STEP_FRAMES + 1, grid.hop), np.complex64 if grid.iq else np.float32)
        self._filled_count, self._frame_count = grid.hop, 0
        self._dc: complex | np.inexact = 0.0

    def add_block(self, block: Block) -> Iterator[Step]:
        samples, buffer = block.samples, self._hops.reshape(-1)
        while len(samples):
            count = min(len(samples), len(buffer) - self._filled_count)
            buffer[self._filled_count : self._filled_count + count] = samples[:count]
            samples, self._filled_count = samples[count:], self._filled_count + count
            if self._filled_count == len(buffer):
                self._update_dc()
                yield self._create_step(self._hops, block, is_run_end=False)
                self._hops[0], self._filled_count = self._hops[-1], self._grid.hop
                self._frame_count += STEP_FRAMES

    def create_last_step(self, block: Block) -> Step:
        self._update_dc()
        hop = self._grid.hop
        hops = np.full((self._filled_count // hop + 2, hop), self._dc, self._hops.dtype)
        hops.reshape(-1)[: self._filled_count] = self._hops.reshape(-1)[: self._filled_count]
        return self._create_step(hops, block, is_run_end=True)

    def _update_dc(self) -> None:
        samples = self._hops.reshape(-1)[self._grid.hop : self._filled_count]
        if not len(samples):
            return
        with np.errstate(over="ignore", invalid="ignore"):
            mean = samples.mean()
        if not np.isfinite(mean):
            raise UserError("the samples hold NaN or infinite values; remove them")
        weight = len(samples) / (STEP_FRAMES * self._grid.hop)
        step_count = min(self._frame_count // STEP_FRAMES, _DC_STEPS)
        self._dc += (mean - self._dc) * weight / (step_count + weight)
        if not self._frame_count:
            self._hops[0] = self._dc

    def _create_step(self, hops: np.ndarray, block: Block, is_run_end: bool) -> Step:
        grid = self._grid
        dc = hops.dtype.type(self._dc)
        spectra, power, group_power = self._transform(hops, dc)
        # A frame that is cut off by the run's start or end spreads strong signals over the band.
        complete_rows = slice(0 if self._frame_count else 1, self._filled_count // grid.hop - 1)
        end_index = self._first_index + (self._frame_count - 1) * grid.hop + self._filled_count
        return Step(
            self._frame_count,
            spectra,
            power[complete_rows],
            group_power[complete_rows],
            self._first_index / grid.rate_hz,
            end_index / grid.rate_hz,
            block.arrival_s,
            is_run_end,
        )


def transform_blocks(blocks: Iterable[Block], grid: FrameGrid) -> Iterator[Step]:
    """Yield the steps of a stream, which do not depend on its division into `blocks`.

    A gap ends a run, as does an empty block that is discontinuous.

    Raises:
        UserError: A sample is not finite.
    """
    transform = create_transform(
        grid, grid.rate_hz >= _MIN_ACCELERATED_RATE_HZ and has_cuda_plugin()
    )
    run: _Run | None = None
    previous = Block(np.empty(0, np.float32), 0)
    for block in blocks:
        if run and not block.is_contiguous_with(previous):
            yield run.create_last_step(previous)
            run = None
        if len(block.samples):
            run = run or _Run(grid, transform, block.index)
            yield from run.add_block(block)
        previous = block
    if run:
        yield run.create_last_step(previous)
