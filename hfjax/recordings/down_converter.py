"""The one path from a file's or a radio's samples to a model's: mix, decimate and resample."""

import math

import numpy as np

from hfjax.core.errors import UserError
from hfjax.core.types import Sampling
from hfjax.recordings.resampler import Decimator, Interpolator, Mixer, Samples

MIN_RATE_HZ, MAX_RATE_HZ = 1e3, 1e8
SIDEBAND_HZ = 3300.0
"""The channel filter's upper stopband edge: the next channel of a 3 kHz grid starts here."""
_TRANSITION_HZ = 250.0
CHANNEL_HZ = _TRANSITION_HZ, SIDEBAND_HZ - _TRANSITION_HZ
"""The channel filter's passband, as audio frequencies."""
_MIN_BANDWIDTH_HZ = 4 * _TRANSITION_HZ

type _Stage = Mixer | Decimator | Interpolator


def check_sampling(sampling: Sampling) -> Sampling:
    """Return `sampling`, the format of a recording or a live source.

    Raises:
        UserError: The rate is outside 1 kHz to 100 MHz, the offset is not finite, or audio has
            an offset or a lower sideband.
    """
    if not MIN_RATE_HZ <= sampling.rate_hz <= MAX_RATE_HZ:
        raise UserError(
            f"a sample rate of {sampling.rate_hz:g} Hz is outside {MIN_RATE_HZ:,.0f} to "
            f"{MAX_RATE_HZ:,.0f} Hz; pass the true rate as `rate_hz`"
        )
    if not math.isfinite(sampling.offset_hz):
        raise UserError(f"`offset_hz` must be finite, not {sampling.offset_hz}")
    if not sampling.iq and (sampling.offset_hz or sampling.lsb):
        raise UserError("the samples are audio, and `offset_hz` and `lsb` apply to IQ; omit them")
    return sampling


class DownConverter:
    """Converts a stream from the `source` format to `target`, independently of its block sizes.

    Output k lies at time k / rate from the first input, and is returned `delay_s` later. Create a
    new converter after a gap. Raises `UserError` if the channel is outside the source's band.
    """

    def __init__(self, source: Sampling, target: Sampling) -> None:
        self._source, self._target = check_sampling(source), check_sampling(target)
        self._stages = [] if source == target else _design_stages(source, target)
        self._input_count = self._output_count = 0
        self.delay_s = sum(stage.delay_s for stage in self._stages)

    def feed(self, samples: Samples) -> Samples:
        """Convert the next `samples`, and return the outputs that they complete."""
        # One second at a time bounds the filters' temporary arrays, and keeps them in the cache.
        step = round(self._source.rate_hz)
        starts = range(0, max(len(samples), 1), step)
        return np.concatenate([self._convert_block(samples[i : i + step]) for i in starts])

    def finish(self) -> Samples:
        """Flush the filters, so that the output lasts as long as the input."""
        source_hz, target_hz = self._source.rate_hz, self._target.rate_hz
        remaining_count = math.ceil(self._input_count * target_hz / source_hz) - self._output_count
        padding = np.zeros(math.ceil((self.delay_s + 2 / target_hz) * source_hz), np.float32)
        return self.feed(padding)[:remaining_count]

    def _convert_block(self, samples: Samples) -> Samples:
        self._input_count += len(samples)
        # The stages work on the upper sideband, so a lower one is mirrored before and after them.
        if self._source.lsb:
            samples = samples.conj()
        for stage in self._stages:
            samples = stage(samples)
        if self._target.lsb:
            samples = samples.conj()
        self._output_count += len(samples)
        if self._source.iq != self._target.iq:
            # This preserves the power, as synthesis does.
            samples = samples * np.float32(math.sqrt(2))
        if self._target.iq:
            return samples.astype(np.complex64, copy=False)
        return samples.real.astype(np.float32, copy=False)


def _find_common_band(source: Sampling, target: Sampling) -> tuple[float, float]:
    """Return the centre and the half-width of the audio band to keep, in Hz."""
    low_hz = max(source.band_hz[0], target.band_hz[0])
    high_hz = min(source.band_hz[1], target.band_hz[1])
    if not source.iq and not target.iq:
        return 0.0, high_hz
    if not target.iq:
        high_hz = min(high_hz, SIDEBAND_HZ)
    if high_hz - low_hz < _MIN_BANDWIDTH_HZ:
        raise UserError(
            f"the channel at {source.offset_hz:g} Hz lies outside the "
            f"+-{source.rate_hz / 2:g} Hz that the samples cover; `offset_hz` is the dial "
            "frequency minus the centre frequency"
        )
    return (low_hz + high_hz) / 2, (high_hz - low_hz) / 2


def _design_stages(source: Sampling, target: Sampling) -> list[_Stage]:
    """Short filters convert to twice the target's rate, where the one sharp filter is cheap."""
    centre_hz, half_width_hz = _find_common_band(source, target)
    pass_hz = half_width_hz - _TRANSITION_HZ
    input_centre_hz = centre_hz + source.usb_offset_hz
    output_centre_hz = centre_hz + target.usb_offset_hz
    oversampled_hz = 2 * target.rate_hz
    factor = max(1, int(source.rate_hz // oversampled_hz))
    decimated_hz = source.rate_hz / factor

    stages: list[_Stage] = []
    if factor > 1:
        stop_hz = decimated_hz - half_width_hz
        stages.append(Decimator(source.rate_hz, factor, pass_hz, stop_hz, input_centre_hz))
    if input_centre_hz:
        stages.append(Mixer(decimated_hz, -input_centre_hz))
    if decimated_hz != oversampled_hz:
        stop_hz = min(decimated_hz, oversampled_hz) - half_width_hz
        stages.append(Interpolator(decimated_hz, oversampled_hz, pass_hz, stop_hz))
    stages.append(Decimator(oversampled_hz, 2, pass_hz, half_width_hz))
    if output_centre_hz:
        stages.append(Mixer(target.rate_hz, output_centre_hz))
    return stages
