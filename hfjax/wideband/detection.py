"""Finding the peaks of an averaged spectrum, in layers of increasing width.

Each layer finds peaks above its own floor, and passes the rest of the spectrum to the next. A
carrier in a receiver's passband is thus a peak of layer 0, and the passband one of layer 1.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from hfjax.wideband.averaging import PowerSum, compute_deviation, compute_quantile, pool_cells
from hfjax.wideband.grouping import group_peaks
from hfjax.wideband.hum import remove_hum
from hfjax.wideband.noise_floor import estimate_floor
from hfjax.wideband.peaks import DETECTION_SCORE, Peak, remove_sidelobes, split_peaks
from hfjax.wideband.transform import GROUP_BINS, FrameGrid


@dataclass(frozen=True)
class _Layer:
    cell_bins: int
    block_cells: int
    """The floor has one value for this many cells, which are one cell of the next layer."""
    floor_blocks: int
    """Peaks are narrower than this."""
    min_excess: float
    """A peak's power over the floor's, less 1. Real noise has ripple that no averaging removes."""


# With bins of 6.25 Hz, peaks are up to 950 Hz, 7 kHz and 114 kHz wide.
LAYERS = (_Layer(1, 8, 19, 0.45), _Layer(8, 4, 35, 0.15), _Layer(32, 8, 71, 1.0))

# A wider plateau is the passband of the receiver.
_MAX_BAND_FRACTION = 0.62
# Audio whose level falls by this factor has a passband, which may start at 0 Hz.
_MIN_PASSBAND_RATIO = 30
# The floor is at least this fraction of the strongest bin, above the rounding error of float32.
_DYNAMIC_RANGE = 1e-11
_MIN_DENSITY = 1e-35
_MIN_SKIRTED_EXCESS, _MAX_SKIRT_RATIO = 100, 100
_DOME_FRACTION = 0.04
_SPIKE_BINS, _MIN_SPIKE_FRACTION = 1, 0.9
# A skirt falls by more than the first factor when the distance grows by the second.
_MIN_SKIRT_RATIO, _SKIRT_DISTANCE_FACTOR, _MAX_SKIRT_STEPS = 1.4, 1.4, 7
# A plateau that is this far above its own floor has ripple, up to this excess.
_MIN_PLATEAU_RATIO, _MIN_EXCESS_ON_PLATEAU = 1.5, 1.0
# A modem's preambles and probes ripple its spectrum by up to this excess.
_MAX_RIPPLE_EXCESS = 3.0


class Detection:
    """The floors and peaks of one averaged spectrum.

    Attributes:
        density: The mean power per Hz in each bin.
    """

    def __init__(self, power_sum: PowerSum, grid: FrameGrid) -> None:
        density = power_sum.power / np.float32(max(power_sum.frame_count, 1))
        self.density = np.maximum(density, max(density.max() * _DYNAMIC_RANGE, _MIN_DENSITY))
        remove_hum(self.density, grid)
        self._frame_counts, self._grid = power_sum.count_effective_frames(), grid
        self._floors: list[np.ndarray] = []
        self._ratios: list[np.ndarray] = []
        self._masks: list[np.ndarray] = []
        cells = self.density
        for layer in LAYERS:
            blocks = pool_cells(cells, layer.block_cells)
            floor = self._estimate_floor(blocks, layer)
            ratio = cells / np.repeat(floor, layer.block_cells)[: len(cells)]
            mask = self._find_significant_cells(ratio, layer)
            self._floors.append(floor)
            self._ratios.append(ratio)
            self._masks.append(mask)
            has_peak = pool_cells(mask.astype(np.float32), layer.block_cells) > 0
            cells = np.where(has_peak, np.minimum(floor, blocks), blocks)

    def measure_levels(self, peak: Peak) -> tuple[float, float]:
        """Return the floor under `peak`, and the noise without its own skirts, as powers per Hz."""
        layer, layer_index, low, high = LAYERS[peak.layer], peak.layer, peak.low, peak.high
        block_bins, floor = layer.cell_bins * layer.block_cells, self._floors[layer_index]
        under = float(floor[low // block_bins : (high - 1) // block_bins + 1].mean())
        centre = (low + high) / 2 / block_bins
        first_distance = max((high - low) / block_bins, layer.floor_blocks) / 2 + 2

        def find_flat_level(distance: float) -> float:
            level = math.inf
            for _ in range(_MAX_SKIRT_STEPS):
                next_level = float(floor[min(max(int(centre + distance), 0), len(floor) - 1)])
                if level < _MIN_SKIRT_RATIO * next_level:
                    return min(level, next_level)
                level, distance = next_level, distance * _SKIRT_DISTANCE_FACTOR
            return level

        sides = find_flat_level(-first_distance), find_flat_level(first_distance)
        # The lower side may be outside a receiver's passband, and the higher may be a neighbour.
        beside = max(sides)
        if not self._grid.may_have_passband and max(sides) > 2 * min(sides):
            is_wide = peak.width > LAYERS[0].block_cells * LAYERS[0].floor_blocks
            # The widest layer's floor follows the edge of the input's band, and no neighbour.
            lowest = 0.0 if is_wide else self._get_floor_level(len(LAYERS) - 1, peak.top)
            is_on_plateau = not is_wide and under / 2 < beside < 2 * under
            beside = beside if is_on_plateau else max(min(sides), lowest)
        if layer_index and peak.excess < _MIN_SKIRTED_EXCESS and under > _MAX_SKIRT_RATIO * beside:
            # No skirt is that strong: the peak is in a passband that is little wider.
            return under, under
        return under, beside if under > 1.1 * beside else under

    def find_peaks(
        self,
        is_rippled: Bool[np.ndarray, " bins"],
        is_excluded: Bool[np.ndarray, "layers bins"] | None = None,
    ) -> list[Peak]:
        """Return the peaks by layer and frequency.

        Args:
            is_rippled: The bins of known wide signals, in which faint narrow peaks are left out.
            is_excluded: The bins in which all peaks are left out.
        """
        peaks: list[Peak] = []
        for index, layer in enumerate(LAYERS):
            layer_peaks: list[Peak] = []
            for low, high in _find_runs(self._masks[index]):
                ratio = self._ratios[index][low:high]
                top = int(ratio.argmax())
                top_bin = (low + top) * layer.cell_bins
                if is_excluded is not None and is_excluded[index, top_bin]:
                    continue
                if index == 0 and is_rippled[top_bin] and ratio[top] < 1 + _MAX_RIPPLE_EXCESS:
                    continue
                layer_peaks += self._split_run(index, low, ratio)
            layer_peaks = remove_sidelobes(layer_peaks, self.density, self._grid.bin_hz)
            layer_peaks = [peak for peak in layer_peaks if not self._is_spike(peak)]
            if index == 0:
                layer_peaks = [
                    peak
                    for peak in group_peaks(layer_peaks, self._grid.bin_hz)
                    if peak.excess >= _MAX_RIPPLE_EXCESS or not is_rippled[peak.top]
                ]
            peaks += layer_peaks
        if is_excluded is None:
            return peaks
        return [peak for peak in peaks if not is_excluded[peak.layer, peak.low : peak.high].any()]

    def crop_peak(self, peak: Peak, low: int, high: int) -> Peak | None:
        """Return the significant part of `peak` in bins `low` to `high`, if there is one."""
        cell_bins = LAYERS[peak.layer].cell_bins
        first, end = max(low, peak.low) // cell_bins, min(high, peak.high) // cell_bins
        cells = first + np.flatnonzero(self._masks[peak.layer][first:end])
        if not len(cells):
            return None
        ratio = self._ratios[peak.layer][cells[0] : cells[-1] + 1]
        low, excess = int(cells[0]) * cell_bins, max(float(ratio.mean()) - 1, 0)
        high, top = low + len(ratio) * cell_bins, low + int(ratio.argmax()) * cell_bins
        power = excess * self._get_floor_level(peak.layer, top) * (high - low)
        return Peak(
            peak.layer, low, high, top, excess, max(power, _MIN_DENSITY) * self._grid.bin_hz
        )

    def _is_spike(self, peak: Peak) -> bool:
        """Return whether `peak` is the rest of the DC offset, or at the Nyquist frequency."""
        for index in (self._grid.dc_bin, 0, self._grid.bin_count - 1):
            if peak.low - _SPIKE_BINS < index < peak.high + _SPIKE_BINS:
                spike = self.density[max(index - _SPIKE_BINS, 0) : index + _SPIKE_BINS + 1]
                if spike.sum() * self._grid.bin_hz > _MIN_SPIKE_FRACTION * peak.power:
                    return True
        return False

    def _split_run(self, index: int, first_cell: int, ratio: np.ndarray) -> Iterator[Peak]:
        layer = LAYERS[index]
        first_bin, last_bin = (
            cell * layer.cell_bins for cell in (first_cell, first_cell + len(ratio) - 1)
        )
        if ratio.max() < 1 + _MIN_EXCESS_ON_PLATEAU and all(
            self._is_on_plateau(index, bin_index) for bin_index in (first_bin, last_bin)
        ):
            return
        groups = slice(
            min(first_bin // GROUP_BINS, len(self._frame_counts) - 1), last_bin // GROUP_BINS + 1
        )
        frame_count = float(self._frame_counts[groups].min())
        min_excess = layer.min_excess
        if index == 1:
            # A receiver's passband may be domed.
            middle = min((first_cell + len(ratio) // 2) * layer.cell_bins, self._grid.bin_count - 1)
            if self._get_floor_level(1, middle) > _MAX_SKIRT_RATIO * self._get_floor_level(
                2, middle
            ):
                min_excess = max(min_excess, _DOME_FRACTION * float(ratio.max()))
        for low, high, top, excess, peak_excess in split_peaks(
            ratio, frame_count, layer.cell_bins, min_excess
        ):
            low = (first_cell + low) * layer.cell_bins
            high = min((first_cell + high) * layer.cell_bins, self._grid.bin_count)
            if peak_excess < _MIN_EXCESS_ON_PLATEAU and self._is_on_plateau(
                index, (low + high) // 2
            ):
                continue
            floor = self._get_floor_level(index, (low + high) // 2)
            power = float(self.density[low:high].sum()) - floor * (high - low)
            top = min((first_cell + top) * layer.cell_bins + layer.cell_bins // 2, high - 1)
            yield Peak(index, low, high, top, excess, max(power, _MIN_DENSITY) * self._grid.bin_hz)

    def _is_on_plateau(self, layer_index: int, bin_index: int) -> bool:
        if layer_index + 1 == len(LAYERS):
            return False
        outer_floor = self._get_floor_level(layer_index + 1, bin_index)
        return self._get_floor_level(layer_index, bin_index) > _MIN_PLATEAU_RATIO * outer_floor

    def _get_floor_level(self, layer_index: int, bin_index: int) -> float:
        layer = LAYERS[layer_index]
        return float(self._floors[layer_index][bin_index // (layer.cell_bins * layer.block_cells)])

    def _get_frame_counts(self, cells: np.ndarray, cell_bins: int) -> Float[np.ndarray, " cells"]:
        return self._frame_counts.take(cells * cell_bins // GROUP_BINS, mode="clip")

    def _estimate_floor(self, blocks: np.ndarray, layer: _Layer) -> np.ndarray:
        block_bins = layer.cell_bins * layer.block_cells
        frame_counts = self._get_frame_counts(np.arange(len(blocks)), block_bins)
        deviation = compute_deviation(frame_counts, block_bins)
        width, low_edge = layer.floor_blocks, None
        if layer is LAYERS[-1]:
            width = min(width, int(_MAX_BAND_FRACTION * len(blocks))) | 1
            # A notch, such as a receiver's at 0 Hz, would make a peak of the noise on each side.
            blocks = ndimage.median_filter(blocks, 3, mode="nearest")
        elif layer is LAYERS[1] and not self._grid.iq:
            minimum = float(blocks[:width].min())
            low_edge = minimum if blocks[0] > _MIN_PASSBAND_RATIO * minimum else None
        return estimate_floor(blocks, deviation, width, low_edge)

    def _find_significant_cells(self, ratio: np.ndarray, layer: _Layer) -> np.ndarray:
        """Test windows of each power of two cells, which overlap by half."""
        edges = np.zeros(len(ratio) + 1, np.int32)
        max_frame_count = self._frame_counts.max()
        means, width = ratio, 1
        while len(means) and width <= layer.block_cells * layer.floor_blocks // 2:
            stride, bin_count = max(width // 2, 1), width * layer.cell_bins
            threshold = compute_threshold(max_frame_count, bin_count, layer)
            (indices,) = (means > np.float32(threshold)).nonzero()
            if len(indices):
                frame_counts = self._get_frame_counts(
                    indices * stride + width // 2, layer.cell_bins
                )
                starts = (
                    stride
                    * indices[means[indices] > compute_threshold(frame_counts, bin_count, layer)]
                )
                edges[starts] += 1
                edges[starts + width] -= 1
            means = means[::2] if width > 1 else means
            means, width = (means[:-1] + means[1:]) * np.float32(0.5), 2 * width
        return edges[:-1].cumsum(dtype=np.int32) > 0


def compute_threshold(
    frame_count: Float[np.ndarray, "..."], bin_count: int, layer: _Layer
) -> np.ndarray:
    """Return the ratio to the floor above which the mean of `bin_count` bins is a detection."""
    floor_bins = layer.cell_bins * layer.block_cells * layer.floor_blocks // 2
    deviation = math.hypot(compute_deviation(1, bin_count), compute_deviation(1, floor_bins))
    quantile = compute_quantile(deviation / np.sqrt(frame_count), DETECTION_SCORE)
    return np.maximum(quantile, 1 + layer.min_excess)


def _find_runs(mask: Bool[np.ndarray, " cells"]) -> list[list[int]]:
    """Return the start and end of each run of True, with a margin of two cells."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    runs: list[list[int]] = []
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        if runs and start - 2 <= runs[-1][1]:
            runs[-1][1] = end + 2
        else:
            runs.append([max(start - 2, 0), end + 2])
    return runs
