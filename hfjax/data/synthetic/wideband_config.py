"""The `scene` section of a config: a band of IQ with many emitters."""

import math
from typing import Annotated, Self

from pydantic import Field, model_validator

from hfjax.channel.chain import Channel, Impairments
from hfjax.core.base_config import BaseConfig
from hfjax.core.errors import UserError
from hfjax.core.types import Sampling
from hfjax.waveforms import MODES, ModeName
from hfjax.waveforms.families.base import Span, limit_span

MAX_SCENE_SAMPLES = 1 << 27
SNR_BANDWIDTH_HZ = 3000.0
_MIN_EMITTER_RATE_HZ = 8000


class SceneConfig(BaseConfig):
    """With a seed, this defines a sequence of scenes.

    Attributes:
        modes: Drawn without replacement until all are used. A repeated mode is likelier.
        rate_hz, duration_s: A scene has at most 2^27 samples.
        freq_hz: Written as `core:frequency`.
        emitter_count: Emitters that do not fit in 94% of the band are dropped.
        snr_db: Drawn uniformly for each emitter.
        min_gap_hz: Between adjacent boxes.
        noise_slope_db: From one edge of the band to the other.
        channel: Each emitter's own path, such as `fading`, `clock` and `tuning`.
    """

    modes: tuple[ModeName, ...] = Field(min_length=1, max_length=1024)
    rate_hz: int = Field(48_000, ge=_MIN_EMITTER_RATE_HZ, le=10**8)
    duration_s: int = Field(15, ge=1, le=600)
    freq_hz: float | None = Field(None, gt=0, le=1e12)
    emitter_count: Annotated[Span, limit_span(0, 1000)] = (12, 16)
    snr_db: Annotated[Span, limit_span(-50, 80)] = (5, 25)
    min_gap_hz: float = Field(200.0, ge=0, le=1e6)
    noise_slope_db: Annotated[Span, limit_span(-40, 40)] = (0, 0)
    channel: Impairments = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if not all(count.is_integer() for count in self.emitter_count):
            raise UserError(f"emitter_count must be integers, not {list(self.emitter_count)}")
        for name, impairment in self.channel.items():
            if impairment.stage != "path":
                raise UserError(
                    f"channel.{name} does not act on one emitter's path; use impairments such as "
                    "fading, clock and tuning"
                )
            impairment.check_sampling(self.chain.sampling)
        if self.rate_hz < self.emitter_rate_hz:
            raise UserError(f"these modes need a rate_hz of at least {self.emitter_rate_hz}")
        emitter_samples = self.max_emitter_count * self.emitter_rate_hz
        max_duration_s = MAX_SCENE_SAMPLES // max(self.rate_hz, emitter_samples)
        if self.duration_s > max_duration_s:
            raise UserError(
                f"duration_s can be at most {max_duration_s} with this rate_hz and emitter_count"
            )
        return self

    @property
    def max_emitter_count(self) -> int:
        """The length of a scene's arrays of emitters."""
        return max(int(self.emitter_count[1]), 1)

    @property
    def emitter_rate_hz(self) -> int:
        """The rate at which each emitter is synthesised: enough for the widest mode."""
        max_hz = max(abs(edge_hz) for mode in self.modes for edge_hz in MODES[mode].band_hz)
        return _MIN_EMITTER_RATE_HZ * max(math.ceil(2 * max_hz / _MIN_EMITTER_RATE_HZ), 1)

    @property
    def chain(self) -> Channel:
        """The channel of each emitter."""
        return Channel(self.channel, Sampling(self.emitter_rate_hz, iq=True), SNR_BANDWIDTH_HZ)
