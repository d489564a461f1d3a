"""One signal's samples, shifted to 0 Hz and decimated."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Complex64


@dataclass(frozen=True)
class Baseband:
    """Complex samples of part of the input's band, with the spectrum's orientation unchanged.

    Attributes:
        samples: A tone of power P in the input, real or complex, has `mean(abs(samples)**2)` = P.
        rate_hz: The sample rate.
        start_s: The first sample's time, from the stream's first sample.
        centre_hz: The input frequency that is at 0 Hz.
        passband_hz: The width, centred on 0 Hz, in which the gain is 1. Outside it the gain falls
            to 0 within 4 bins of the wideband transform.
    """

    samples: Complex64[np.ndarray, " n"]
    rate_hz: float
    start_s: float
    centre_hz: float
    passband_hz: float

    @property
    def end_s(self) -> float:
        """The time after the last sample."""
        return self.start_s + len(self.samples) / self.rate_hz


@dataclass(frozen=True)
class Excerpt:
    """A span of one track, with what the detector has measured of the track so far.

    Attributes:
        baseband: The signal's band and a margin, which excludes neighbouring tracks.
        centre_hz: The middle of the band that holds 99% of the power, as an input frequency.
        bandwidth_hz: The width of that band.
        noise_density: The noise power per Hz, in the units of `abs(baseband.samples)**2`.
        snr_db: The power while transmitting, over the noise power in 3 kHz.
    """

    baseband: Baseband
    centre_hz: float
    bandwidth_hz: float
    noise_density: float
    snr_db: float
