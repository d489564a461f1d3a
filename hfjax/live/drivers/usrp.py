"""An Ettus USRP, through UHD's Python module. UHD coerces silently, so settings are read back.

The oscillator is one sample rate from the centre, so its DC spike is outside the capture. Above
7.68 MS/s the spike may be inside, on the side away from the channel, and a scan omits it. The
analogue filter is narrowed to cover that offset and the capture, which keeps strong signals from
the converter.
"""

import math
import os
import time
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from threading import Event
from typing import Any

import numpy as np

from hfjax.core.errors import UserError, format_choices
from hfjax.core.types import Sampling
from hfjax.live.source import BLOCK_S, PASSBAND_FRACTION, Counts, Source
from hfjax.recordings.blocks import Block
from hfjax.recordings.down_converter import check_sampling

# The driver's own USB ring holds a few milliseconds at 5 MS/s; this one holds 200.
DEFAULT_ARGS = "type=b200,num_recv_frames=512"
DEFAULT_RATE_HZ = 250e3
LOCK_TIMEOUT_S = 2.0
_DEFAULT_GAIN_FRACTION = 0.6  # UHD starts at 0 dB, where a B210 receives almost nothing.
_BANDWIDTH_MARGIN = 1.25  # Keeps the capture's far edge off the analogue filter's corner.
_MAX_TUNING_ERROR_HZ = 100.0
_RECV_TIMEOUT_S, _MAX_DRAINING_READS = 0.1, 200


def _import_uhd() -> Any:
    # UHD's letters O and D would corrupt the live view, which counts them anyway.
    os.environ.setdefault("UHD_LOG_FASTPATH_DISABLE", "1")
    try:
        import uhd
    except ImportError:
        raise UserError(
            "UHD's Python module is missing, and pip has it for Windows only; in a clone of hfjax "
            "run: conda env create -f environment.yml && conda activate hfjax && "
            "uhd_images_downloader -t b2xx (it installs uhd from conda-forge)"
        ) from None
    return uhd


def open_usrp(
    *,
    freq_hz: float | None = None,
    upconverter_hz: float = 0.0,
    rate_hz: float = DEFAULT_RATE_HZ,
    offset_hz: float = 0.0,
    lsb: bool = False,
    gain_db: float | None = None,
    agc: bool = False,
    antenna: str | None = None,
    args: str = DEFAULT_ARGS,
    driver: Any = None,
) -> Source:
    """Open a USRP and tune it to the dial frequency `freq_hz`, with `hfjax.listen`'s arguments.

    Raises `UserError` if UHD or the radio is missing, or if the radio cannot apply a setting.
    """
    if freq_hz is None:
        raise UserError("a radio needs `freq_hz`, the dial frequency in Hz, such as 7.102e6")
    if not math.isfinite(upconverter_hz):
        raise UserError("`upconverter_hz` must be a finite number of Hz, such as 125e6")
    if agc and gain_db is not None:
        raise UserError("the radio ignores `gain_db` while `agc` is on; pass only one")
    check_sampling(Sampling(rate_hz, True, offset_hz, lsb))
    centre_hz = freq_hz + upconverter_hz - offset_hz
    uhd = driver or _import_uhd()
    try:
        usrp = uhd.usrp.MultiUSRP(args)
        # The rate is first: it moves the master clock, and the filters and the tuning with it.
        usrp.set_rx_rate(rate_hz, 0)
        actual_rate_hz = usrp.get_rx_rate(0)
        _check_tuning_range(usrp, centre_hz, upconverter_hz)
        lo_offset_hz = _choose_lo_offset(usrp, centre_hz, actual_rate_hz, offset_hz)
        bandwidth_hz = _set_bandwidth(usrp, actual_rate_hz, lo_offset_hz)
        error_hz = _tune_radio(uhd, usrp, centre_hz, lo_offset_hz)
        notes = [usrp.get_mboard_name(), _set_antenna(usrp, antenna), _set_gain(usrp, gain_db, agc)]
        _wait_for_lock(usrp)
        stream_args = uhd.usrp.StreamArgs("fc32", "sc16")
        stream_args.channels = [0]  # Appending would change only a copy.
        streamer = usrp.get_rx_stream(stream_args)
    except RuntimeError as error:
        raise UserError(
            f"UHD failed: {error}; check the cable, `args` and `rate_hz`, and run "
            "uhd_images_downloader -t b2xx once"
        ) from None
    if not math.isclose(actual_rate_hz, rate_hz, rel_tol=1e-6):
        notes.append(f"cannot run at {rate_hz:,.0f} samples/s")
    sampling = Sampling(actual_rate_hz, True, offset_hz - error_hz, lsb)
    read_blocks = partial(_read_blocks, uhd, usrp, streamer, actual_rate_hz)
    edge_hz = PASSBAND_FRACTION * actual_rate_hz
    passband_hz = (
        max(-edge_hz, lo_offset_hz - bandwidth_hz / 2),
        min(edge_hz, lo_offset_hz + bandwidth_hz / 2),
    )
    return Source(
        "uhd",
        ", ".join(notes),
        sampling,
        read_blocks,
        is_simulated=getattr(uhd, "is_simulated", False),
        passband_hz=passband_hz,
        spur_hz=lo_offset_hz - error_hz,
    )


def _get_lo_range(usrp: Any) -> tuple[float, float]:
    """Return the front end's range in Hz. `get_rx_freq_range` is no guard: it adds the digital
    mixer's range, so on a B210 it starts as low as 22 MHz and moves with the bandwidth."""
    lo_range = usrp.get_fe_rx_freq_range(0)
    return lo_range.start(), lo_range.stop()


def _check_tuning_range(usrp: Any, centre_hz: float, upconverter_hz: float) -> None:
    """UHD clips a frequency that is out of range, with no error."""
    low_hz, high_hz = _get_lo_range(usrp)
    if low_hz <= centre_hz <= high_hz:
        return
    hint = "pass `freq_hz` and `upconverter_hz` in Hz"
    if centre_hz < low_hz:
        cause = "`upconverter_hz` is in Hz" if upconverter_hz else "HF needs an upconverter"
        hint = f"{cause}: pass `upconverter_hz` 125e6 for a Ham It Up, or 120e6 for a SpyVerter"
    raise UserError(
        f"this {usrp.get_mboard_name()} tunes from {low_hz / 1e6:g} to {high_hz / 1e6:g} MHz, "
        f"not to {centre_hz / 1e6:.9g} MHz; {hint}"
    )


def _choose_lo_offset(usrp: Any, centre_hz: float, rate_hz: float, offset_hz: float) -> float:
    """Put the local oscillator, and so its DC spike, outside the capture if the master clock
    allows: on the side away from the channel, unless the tuning range ends there."""
    distance_hz = min(rate_hz, usrp.get_master_clock_rate(0) / 4)
    lo_offset_hz = math.copysign(distance_hz, -offset_hz or 1)
    low_hz, high_hz = _get_lo_range(usrp)
    return lo_offset_hz if low_hz <= centre_hz + lo_offset_hz <= high_hz else -lo_offset_hz


def _set_bandwidth(usrp: Any, rate_hz: float, lo_offset_hz: float) -> float:
    """Narrow the analogue filter, which starts at its widest and lets strong signals overload
    the converter. It is centred on the local oscillator, and must still cover the capture.
    Return its width in Hz, which is infinite for a board that has none to set."""
    bandwidths = usrp.get_rx_bandwidth_range(0)
    if bandwidths.start() >= bandwidths.stop():
        return math.inf
    required_hz = _BANDWIDTH_MARGIN * (2 * abs(lo_offset_hz) + rate_hz)
    bandwidth_hz = min(max(required_hz, bandwidths.start()), bandwidths.stop())
    usrp.set_rx_bandwidth(bandwidth_hz, 0)
    return bandwidth_hz


def _tune_radio(uhd: Any, usrp: Any, centre_hz: float, lo_offset_hz: float) -> float:
    """Return the actual centre frequency minus `centre_hz`."""
    usrp.set_rx_freq(uhd.types.TuneRequest(centre_hz, lo_offset_hz), 0)
    actual_hz = usrp.get_rx_freq(0)
    if abs(actual_hz - centre_hz) > _MAX_TUNING_ERROR_HZ:
        raise UserError(
            f"the radio tuned to {actual_hz / 1e6:.9g} MHz and not {centre_hz / 1e6:.9g} MHz; "
            "choose `freq_hz` and `upconverter_hz` within its range"
        )
    return actual_hz - centre_hz


def _set_antenna(usrp: Any, antenna: str | None) -> str:
    if antenna is not None:
        antennas = usrp.get_rx_antennas(0)
        if antenna not in antennas:
            choices = format_choices(antenna, antennas)
            raise UserError(f"the radio has no `antenna` {antenna!r}; {choices}")
        usrp.set_rx_antenna(antenna, 0)
    return f"antenna {usrp.get_rx_antenna(0)}"


def _set_gain(usrp: Any, gain_db: float | None, agc: bool) -> str:
    if agc:
        usrp.set_rx_agc(True, 0)
        return "AGC"
    gains = usrp.get_rx_gain_range(0)
    low_db, high_db = gains.start(), gains.stop()
    if gain_db is None:
        gain_db = low_db + _DEFAULT_GAIN_FRACTION * (high_db - low_db)
    elif not low_db <= gain_db <= high_db:
        raise UserError(f"`gain_db` must be from {low_db:g} to {high_db:g} dB, not {gain_db:g}")
    usrp.set_rx_gain(gain_db, 0)
    return f"gain {usrp.get_rx_gain(0):g} dB"


def _wait_for_lock(usrp: Any) -> None:
    if "lo_locked" not in usrp.get_rx_sensor_names(0):
        return
    deadline_s = time.monotonic() + LOCK_TIMEOUT_S
    while not usrp.get_rx_sensor("lo_locked", 0).to_bool():  # The value itself is always true.
        if time.monotonic() > deadline_s:
            raise UserError("the radio's oscillator did not lock; check its power and reference")
        time.sleep(0.005)


def _read_blocks(
    uhd: Any, usrp: Any, streamer: Any, rate_hz: float, counts: Counts, stop_event: Event
) -> Generator[Block]:
    """`usrp` is only a reference, since the device closes when it is freed."""
    # recv checks neither the dtype nor the layout of this.
    buffer = np.empty((1, round(BLOCK_S * rate_hz)), np.complex64)
    metadata = uhd.types.RXMetadata()
    timeline = _Timeline(uhd.types.RXMetadataErrorCode, rate_hz, counts)
    try:
        streamer.issue_stream_cmd(uhd.types.StreamCMD(uhd.types.StreamMode.start_cont))
        try:
            while not stop_event.is_set():
                sample_count = streamer.recv(buffer, metadata, _RECV_TIMEOUT_S)
                arrival_s = time.perf_counter()
                index = timeline.locate_block(metadata, sample_count)
                if sample_count:
                    yield Block(buffer[0, :sample_count].copy(), index, arrival_s)
        finally:
            with suppress(RuntimeError):  # An unplugged radio cannot be stopped.
                streamer.issue_stream_cmd(uhd.types.StreamCMD(uhd.types.StreamMode.stop_cont))
                for _ in range(_MAX_DRAINING_READS):
                    if not streamer.recv(buffer, metadata, _RECV_TIMEOUT_S):
                        break
    except RuntimeError as error:
        counts.disconnects += 1
        raise UserError(f"the radio is disconnected ({error}); check its cable and power") from None


class _Timeline:
    """Indexes blocks by their timestamps, since an overflow is reported late and has no size."""

    def __init__(self, error_codes: Any, rate_hz: float, counts: Counts) -> None:
        self._error_codes, self._rate_hz, self._counts = error_codes, rate_hz, counts
        self._next_index = 0
        # The next sample's timestamp. Integer seconds are separate, to keep the fraction exact.
        self._expected_time: tuple[int, float] | None = None
        self._has_unmeasured_gap = False

    def locate_block(self, metadata: Any, sample_count: int) -> int:
        """Count the faults that one `recv` reported, and return its first sample's index."""
        self._count_error(metadata)
        if not sample_count:
            return self._next_index
        lost_count = int(self._has_unmeasured_gap)
        expected, self._expected_time = self._expected_time, None
        if metadata.has_time_spec:
            seconds = metadata.time_spec.get_full_secs()
            fraction = metadata.time_spec.get_frac_secs()
            self._expected_time = seconds, fraction + sample_count / self._rate_hz
            if expected:
                gap_s = (seconds - expected[0]) + (fraction - expected[1])
                lost_count = round(gap_s * self._rate_hz)
        if self._next_index == 0:
            lost_count = 0
        elif lost_count < 0:  # The clock was set back, so the gap counts as one sample.
            lost_count = 1
        self._counts.lost += lost_count
        self._next_index += lost_count + sample_count
        self._has_unmeasured_gap = False
        return self._next_index - sample_count

    def _count_error(self, metadata: Any) -> None:
        code, codes, counts = metadata.error_code, self._error_codes, self._counts
        if code == codes.timeout:
            counts.timeouts += 1
        elif code == codes.overflow:
            counts.out_of_sequence += metadata.out_of_sequence
            counts.overflows += not metadata.out_of_sequence
        elif code != codes.none:  # Even `none` is true as a bool.
            counts.bad_packets += 1
        self._has_unmeasured_gap |= code not in (codes.none, codes.timeout)
