"""A B210 that behaves as UHD's source and manual describe, for tests and benchmarks.

A `SimulatedUhd` substitutes for the `uhd` module. It coerces rates and clips tuning silently,
and reports an overflow only after a short read.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from types import SimpleNamespace
from typing import Any, Literal, Protocol

import numpy as np
from jaxtyping import Complex64, Float

Code = Enum("Code", "none timeout late broken_chain overflow alignment bad_packet")
Mode = Enum("Mode", "start_cont stop_cont num_done num_more")
_DECIMATIONS = np.r_[1:129, 130:257:2, 260:513:4]
_MAX_CLOCK_HZ, _PACKET_SAMPLES = 61.44e6, 2040
_EPOCH_S = 1234.56789  # The device's clock has run since it was plugged in.


@dataclass(frozen=True)
class Station:
    """Audio transmitted as upper sideband. `dial_hz` is after any upconverter."""

    audio: Float[np.ndarray, " n"]
    rate_hz: float
    dial_hz: float


class Band(Protocol):
    """Endless IQ at the radio's sample rate, around whatever frequency it is tuned to."""

    def read_samples(self, count: int) -> Complex64[np.ndarray, " n"]: ...

    def skip_samples(self, count: int) -> None: ...


@dataclass(frozen=True)
class Fault:
    """`lost` samples go missing from sample `index`. A `skip` is never reported, and a
    `late-overflow` only after the next good block. A `stall` times out first."""

    kind: Literal["overflow", "late-overflow", "sequence", "skip", "stall", "hang", "unplug"]
    index: int
    lost: int = 0


@dataclass(frozen=True)
class TuneRequest:
    target_freq: float
    lo_offset: float = 0.0


@dataclass
class StreamArgs:
    cpu_format: str
    otw_format: str
    channels: Sequence[int] = ()


@dataclass(frozen=True)
class StreamCMD:
    mode: Mode


@dataclass(frozen=True)
class TimeSpec:
    seconds: float

    def get_full_secs(self) -> int:
        return int(self.seconds)

    def get_frac_secs(self) -> float:
        return self.seconds % 1


@dataclass
class RXMetadata:
    error_code: Code = Code.none
    out_of_sequence: bool = False
    has_time_spec: bool = False
    time_spec: TimeSpec = field(default_factory=lambda: TimeSpec(0))


class SimulatedUhd:
    """The radio receives the band that `create_band` returns for its sample rate, or else a scene
    of `stations` that repeats every `scene_s`.

    At a `speed` of 1 the samples come in real time, and a reader that lags by more than the USB
    ring loses some; at None they never wait.
    """

    is_simulated = True

    def __init__(
        self,
        stations: Sequence[Station] = (),
        faults: Sequence[Fault] = (),
        *,
        create_band: Callable[[float], Band] | None = None,
        scene_s: float = 1.0,
        speed: float | None = 1.0,
        board: str = "B210",
        locks: bool = True,
    ) -> None:
        self.stations, self.faults, self.scene_s, self.speed = stations, faults, scene_s, speed
        self.create_band, self.board, self.locks = create_band, board, locks
        self.opened: list[MultiUSRP] = []
        self.usrp = SimpleNamespace(MultiUSRP=self._open_device, StreamArgs=StreamArgs)
        self.types = SimpleNamespace(
            TuneRequest=TuneRequest,
            StreamCMD=StreamCMD,
            StreamMode=Mode,
            RXMetadata=RXMetadata,
            RXMetadataErrorCode=Code,
        )

    def _open_device(self, args: str) -> "MultiUSRP":
        self.opened.append(MultiUSRP(self, args))
        return self.opened[-1]


def _create_range(start: float, stop: float) -> Any:
    return SimpleNamespace(start=lambda: start, stop=lambda: stop)


class MultiUSRP:
    """A board whose name does not start with B2 samples HF directly, with a fixed filter."""

    def __init__(self, simulator: SimulatedUhd, args: str) -> None:
        self.simulator, self.streamers = simulator, list["RXStreamer"]()
        parts = (option.partition("=") for option in args.split(","))
        options = {name: value for name, _, value in parts}
        self.ring = int(options.get("num_recv_frames", 16)) * _PACKET_SAMPLES
        self.clock_hz, self.rate_hz, self.freq_hz, self.lo_hz = 16e6, 1e6, 100e6, 100e6
        self.gain_db, self.agc, self.antenna, self._poll_count = 0.0, False, "RX2", 0
        self._is_b2xx = simulator.board.startswith("B2")
        self.bandwidth_hz = 56e6 if self._is_b2xx else 32e6

    def get_mboard_name(self) -> str:
        return self.simulator.board

    def set_rx_rate(self, rate: float, chan: int) -> None:
        if rate > _MAX_CLOCK_HZ:
            raise RuntimeError("ValueError: Requested sampling rate exceeds maximum tick rate")
        factor = 2 ** int(np.log2(_MAX_CLOCK_HZ / rate))
        self.clock_hz = rate * (1 if factor == 2 else factor)
        rates = self.clock_hz / _DECIMATIONS
        self.rate_hz = float(rates[np.abs(rates - rate).argmin()])

    def get_rx_rate(self, chan: int) -> float:
        return self.rate_hz

    def get_master_clock_rate(self, mboard: int) -> float:
        return self.clock_hz

    def get_rx_bandwidth_range(self, chan: int) -> Any:
        return _create_range(200e3, 56e6) if self._is_b2xx else _create_range(32e6, 32e6)

    def set_rx_bandwidth(self, bandwidth: float, chan: int) -> None:
        bandwidths = self.get_rx_bandwidth_range(chan)
        self.bandwidth_hz = float(np.clip(bandwidth, bandwidths.start(), bandwidths.stop()))

    def get_fe_rx_freq_range(self, chan: int) -> Any:
        return _create_range(50e6, 6e9) if self._is_b2xx else _create_range(-32e6, 32e6)

    def set_rx_freq(self, request: TuneRequest, chan: int) -> None:
        lo_range = self.get_fe_rx_freq_range(chan)
        lo_hz = request.target_freq + request.lo_offset
        self.lo_hz = float(np.clip(lo_hz, lo_range.start(), lo_range.stop()))
        max_shift_hz = min(self.clock_hz, self.bandwidth_hz) / 2
        shift_hz = float(np.clip(request.target_freq - self.lo_hz, -max_shift_hz, max_shift_hz))
        self.freq_hz, self._poll_count = self.lo_hz + shift_hz, 0

    def get_rx_freq(self, chan: int) -> float:
        return self.freq_hz

    def get_rx_antennas(self, chan: int) -> list[str]:
        return ["TX/RX", "RX2"]

    def set_rx_antenna(self, antenna: str, chan: int) -> None:
        self.antenna = antenna

    def get_rx_antenna(self, chan: int) -> str:
        return self.antenna

    def set_rx_agc(self, enable: bool, chan: int) -> None:
        self.agc = enable

    def get_rx_gain_range(self, chan: int) -> Any:
        return _create_range(0.0, 76.0)

    def set_rx_gain(self, gain: float, chan: int) -> None:
        self.gain_db = float(np.clip(round(gain), 0, 76))

    def get_rx_gain(self, chan: int) -> float:
        return self.gain_db

    def get_rx_sensor_names(self, chan: int) -> list[str]:
        return ["temp", "rssi", "lo_locked"]

    def get_rx_sensor(self, name: str, chan: int) -> Any:
        self._poll_count += 1
        return SimpleNamespace(to_bool=lambda: self.is_locked)

    @property
    def is_locked(self) -> bool:
        return self.simulator.locks and self._poll_count > 2

    def get_rx_stream(self, args: StreamArgs) -> "RXStreamer":
        self.streamers.append(RXStreamer(self))
        return self.streamers[-1]

    def render_scene(self) -> Complex64[np.ndarray, " n"]:
        """Built in the frequency domain, so it shares nothing with the down-converter."""
        seconds = self.simulator.scene_s
        count = round(seconds * self.rate_hz)
        spectrum = np.zeros(count, np.complex64)

        def add_lines(start_hz: float, lines: np.ndarray) -> None:
            bins = round((start_hz - self.freq_hz) * seconds) + np.arange(len(lines))
            from_lo_hz = self.freq_hz + bins / seconds - self.lo_hz
            is_in_band = (np.abs(bins) < count / 2) & (np.abs(from_lo_hz) <= self.bandwidth_hz / 2)
            spectrum[bins[is_in_band]] += lines[is_in_band]

        for station in self.simulator.stations if self.is_locked else ():
            length = round(seconds * station.rate_hz)
            add_lines(station.dial_hz, 2**0.5 * np.fft.rfft(station.audio, length, norm="forward"))
        add_lines(self.lo_hz, np.array([0.1]))  # The DC spike.
        gain = np.float32(10 ** ((0 if self.agc else self.gain_db - 46) / 20))
        noise = np.random.default_rng(0).standard_normal(2 * count, np.float32).view(np.complex64)
        return gain * np.fft.ifft(spectrum, norm="forward") + np.float32(1e-4) * noise


class _LoopedScene:
    def __init__(self, scene: Complex64[np.ndarray, " n"]) -> None:
        self._scene, self._index = scene, 0

    def read_samples(self, count: int) -> Complex64[np.ndarray, " n"]:
        head = self._scene[self._index : self._index + count]
        self.skip_samples(count)
        return np.concatenate([head, self._scene[: count - len(head)]])

    def skip_samples(self, count: int) -> None:
        self._index = (self._index + count) % len(self._scene)


class RXStreamer:
    """`position` counts the samples digitised, and `lost` those never delivered. The first was
    digitised at `start_time_s`, by `time.perf_counter`."""

    def __init__(self, usrp: MultiUSRP) -> None:
        create_band = usrp.simulator.create_band
        self._band = create_band(usrp.rate_hz) if create_band else _LoopedScene(usrp.render_scene())
        self._rate_hz, self._ring = usrp.rate_hz, usrp.ring
        self._speed, self.start_time_s = usrp.simulator.speed, 0.0
        self._faults = deque(sorted(usrp.simulator.faults, key=lambda fault: fault.index))
        # What the next calls report. None stands for a good block.
        self._reports: deque[tuple[Code, bool] | None] = deque()
        self.position = self.lost = 0
        self.is_streaming = self._is_unplugged = False

    def issue_stream_cmd(self, command: StreamCMD) -> None:
        self._check_connected()
        self.is_streaming = command.mode == Mode.start_cont
        if self.is_streaming:
            self.start_time_s = time.perf_counter()

    def recv(
        self, array: Complex64[np.ndarray, "1 n"], metadata: RXMetadata, timeout: float
    ) -> int:
        assert array.dtype == np.complex64 and array.flags.c_contiguous, "UHD would overrun this"
        self._inject_fault()
        self._check_connected()
        report = self._reports.popleft() if self._reports else None
        report = report if self.is_streaming else (Code.timeout, False)
        metadata.error_code, metadata.out_of_sequence = report or (Code.none, False)
        metadata.has_time_spec = not report
        if report:
            time.sleep(timeout / (self._speed or 100) if report[0] == Code.timeout else 0)
            return 0
        count = array.shape[-1]
        count = min(count, max(1, self._faults[0].index - self.position)) if self._faults else count
        if self._speed:
            time.sleep(max(0, (count - self._measure_backlog()) / self._rate_hz / self._speed))
        metadata.time_spec = TimeSpec(_EPOCH_S + self.position / self._rate_hz)
        array[0, :count] = self._band.read_samples(count)
        self.position += count
        return count

    def _check_connected(self) -> None:
        if self._is_unplugged:
            raise RuntimeError("EnvironmentError: IOError: usb rx6 transfer status: NO_DEVICE")

    def _measure_backlog(self) -> int:
        elapsed_count = (
            (time.perf_counter() - self.start_time_s) * self._rate_hz * (self._speed or 0)
        )
        return int(elapsed_count) - self.position

    def _inject_fault(self) -> None:
        if self._faults and self._faults[0].index <= self.position:
            fault = self._faults.popleft()
        elif self.is_streaming and (backlog := self._measure_backlog()) > self._ring:
            fault = Fault("overflow", self.position, backlog)
        else:
            return
        self.position, self.lost = self.position + fault.lost, self.lost + fault.lost
        self._band.skip_samples(fault.lost)
        self._is_unplugged = fault.kind == "unplug"
        self.is_streaming &= fault.kind != "hang"
        self._reports += _REPORTS.get(fault.kind, [])


_REPORTS: dict[str, list[tuple[Code, bool] | None]] = {
    "overflow": [(Code.overflow, False)],
    "late-overflow": [None, (Code.overflow, False)],
    "sequence": [(Code.overflow, True)],
    "stall": [(Code.timeout, False)] * 2,
}
