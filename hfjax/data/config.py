"""The `data` section of a config."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from hfjax.channel.chain import Channel, Impairments
from hfjax.channel.receiver import FrequencyOffset
from hfjax.core.base_config import BaseConfig, parse_config
from hfjax.core.errors import UserError, format_choices
from hfjax.core.types import NOISE, Sampling
from hfjax.data.batch import Task
from hfjax.waveforms import MODES, PAPER_MODES, ModeName, Waveform

MAX_SNRS = 256
MAX_CLASS_WEIGHT = 16
MAX_RATE_HZ = 1e8
AUDIO_HZ = (250.0, 2900.0)
"""The band within which `placement = "anywhere"` moves tunable modes."""


class _GridRange(BaseConfig):
    start: float
    stop: float
    step: float = Field(gt=0)


def _expand_grid(raw_value: Any) -> Any:
    if isinstance(raw_value, dict):
        grid = parse_config(_GridRange, raw_value)
        step_count = (grid.stop - grid.start) / grid.step + 1e-9
        if not 0 <= step_count < MAX_SNRS:
            raise UserError(f"start, stop and step must give 1 to {MAX_SNRS} values")
        return [round(grid.start + k * grid.step, 9) for k in range(int(step_count) + 1)]
    return [raw_value] if isinstance(raw_value, int | float | str) else raw_value


SnrGrid = Annotated[
    tuple[Annotated[float, Field(ge=-100, le=200)], ...],
    Field(min_length=1, max_length=MAX_SNRS),
    BeforeValidator(_expand_grid),
]
"""One SNR, a list, or {start, stop, step} with both ends included."""


class DataConfig(BaseConfig):
    """With a seed, this defines a data set. `docs/configuration.md` describes the keys."""

    modes: tuple[ModeName, ...] = Field(PAPER_MODES, min_length=1, max_length=1024)
    label: Literal["mode", "protocol"] = "mode"
    noise_class: bool = False
    rate_hz: float = Field(8000.0, gt=0, le=MAX_RATE_HZ)
    iq: bool = False
    offset_hz: float = 0.0
    window: int = Field(1000, ge=16, le=1 << 22)
    start: Literal["aligned", "random", "sliding"] = "aligned"
    placement: Literal["dial", "anywhere", "centred"] = "dial"
    shares: dict[str, Annotated[int, Field(ge=1, le=MAX_CLASS_WEIGHT)]] = Field(
        default_factory=dict
    )
    balance: Literal["class", "protocol"] = "class"
    crowds: dict[ModeName, Annotated[int, Field(ge=1, le=100)]] = Field(default_factory=dict)
    near_misses: tuple[ModeName, ...] = Field((), max_length=64)
    label_span: float = Field(1 / 8, gt=0, le=1 / 8)
    snr_db: SnrGrid = tuple(range(-20, 21, 2))
    snr_offset_db: dict[str, Annotated[float, Field(ge=-100, le=100)]] = Field(default_factory=dict)
    snr_bandwidth_hz: float = Field(3000.0, gt=0)
    channel: Impairments = Field(default_factory=dict)
    signal_parameters: bool = False

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if len(set(self.modes)) < len(self.modes):
            raise UserError("modes names a mode twice; list each once")
        if self.offset_hz and not self.iq:
            raise UserError("offset_hz is the dial frequency in IQ; set iq = true or remove it")
        if self.near_misses and not (self.noise_class and self.start == "sliding"):
            raise UserError('near_misses needs noise_class = true and start = "sliding"')
        if self.crowds and self.placement != "anywhere":
            raise UserError('crowds needs placement = "anywhere"')
        # A class that is not in `modes` is allowed, so that a preset's modes can be overridden.
        class_names = [NOISE, *MODES, *(waveform.protocol for waveform in MODES.values())]
        for key in "shares", "snr_offset_db":
            for name in getattr(self, key).keys() - class_names:
                choices = format_choices(name, self.modes_by_class)
                raise UserError(f"{key}: no class is named {name!r}; {choices}")
        self._check_bands()
        return self

    def _check_bands(self) -> None:
        """Raise `UserError` if a mode or an impairment would alias."""
        tuning = self.channel.get("tuning")
        error_hz = tuning.error_hz if isinstance(tuning, FrequencyOffset) else (0, 0)
        for mode in self.modes + self.near_misses:
            low_hz, high_hz = self._get_band_hz(MODES[mode])
            name = f"{mode}, with its tuning error," if any(error_hz) else mode
            self.sampling.check_band(name, (low_hz + error_hz[0], high_hz + error_hz[1]))
        for impairment in self.channel.values():
            impairment.check_sampling(self.sampling)

    def _get_band_hz(self, waveform: Waveform) -> tuple[float, float]:
        """Return the band that `waveform` can occupy after `placement`."""
        if self.placement == "centred":
            half_width_hz = (waveform.band_hz[1] - waveform.band_hz[0]) / 2
            return self.centre_hz - half_width_hz, self.centre_hz + half_width_hz
        if self.placement == "anywhere" and waveform.is_tunable:
            return AUDIO_HZ
        return waveform.band_hz

    @property
    def centre_hz(self) -> float:
        """The audio frequency of the middle of the sampled band."""
        return sum(self.sampling.band_hz) / 2

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.rate_hz, self.iq, self.offset_hz)

    @property
    def chain(self) -> Channel:
        return Channel(self.channel, self.sampling, self.snr_bandwidth_hz)

    @property
    def modes_by_class(self) -> dict[str, list[str | None]]:
        """The modes of each class, in label order."""
        return self.group_modes_by(self.label)

    def group_modes_by(self, key: Literal["mode", "protocol"]) -> dict[str, list[str | None]]:
        """Return the modes under each mode's or each protocol's name, then the noise class.

        In the noise class, None is an empty channel. Its other modes are the hard negatives of
        `near_misses`, which together get half of its windows.
        """
        classes: dict[str, list[str | None]] = {}
        for mode in self.modes:
            name = mode if key == "mode" else MODES[mode].protocol
            classes.setdefault(name, []).append(mode)
        if self.noise_class:
            alternating = [entry for mode in self.near_misses for entry in (None, mode)]
            classes[NOISE] = alternating or [None]
        return classes

    @property
    def task(self) -> Task:
        shared = {name: getattr(self, name) for name in Task.model_fields if name != "classes"}
        return Task(classes=tuple(self.modes_by_class), **shared)
