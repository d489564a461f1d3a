"""Running the sync searches on a stream, in the bands where the detector has tracks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from hfjax.core.types import SignalRecord
from hfjax.wideband.slotted.band_buffer import BandBuffer, BasebandSource
from hfjax.wideband.slotted.block_search import find_transmissions, is_duplicate
from hfjax.wideband.slotted.modes import PROTOCOLS, Sync, load_syncs
from hfjax.wideband.slotted.records import create_record
from hfjax.wideband.slotted.schedule import (
    CROWD_PROTOCOLS,
    LEAD_S,
    Schedule,
    TrackSpan,
    may_hold_sync,
    summarise_track,
)
from hfjax.wideband.slotted.verification import MIN_SIGNIFICANCE, Transmission

_SUB_BAND_WIDTH_HZ, _MAX_NARROW_BAND_HZ = 5000.0, 24_000.0
# The passband's margin on each side of a track, and what JT65's and Q65's wider layouts need.
_MARGIN_HZ, _KEYED_TONE_MARGIN_HZ = 230.0, 900.0
_MAX_OVERHANG_HZ = 100.0
_SLACK_S = 0.25
_SUB_BAND_TIMEOUT_S, _RETENTION_S = 45.0, 300.0
_MIN_EXPLAINED_ENERGY, _MIN_EXPLAINED_EXTENT = 0.25, 0.5


@dataclass
class _Region:
    """The band of a track, or a sub-band around a transmission of a crowd's protocol."""

    track: TrackSpan
    buffer: BandBuffer
    schedules: dict[float, Schedule] = field(default_factory=dict)
    is_sub_band: bool = False


class SlottedSearch:
    """Finds each transmission of the slotted modes in one stream with no gap.

    Args:
        protocols: The protocols to report, of which those in `PROTOCOLS` are searched for.
    """

    def __init__(self, protocols: Collection[str] = PROTOCOLS) -> None:
        self._syncs_by_baud: dict[float, list[Sync]] = {}
        for sync in load_syncs():
            if sync.protocol in protocols:
                self._syncs_by_baud.setdefault(sync.baud, []).append(sync)
        self._track_regions: dict[int, _Region] = {}
        self._sub_bands: list[_Region] = []
        self._reported: list[Transmission] = []
        self._now_s = 0.0

    def run_due_searches(
        self, history: BasebandSource, tracks: Sequence[TrackSpan]
    ) -> list[SignalRecord]:
        """Run the searches that are due, and return the transmissions that have ended.

        Args:
            history: The stream's latest samples.
            tracks: Every open track.
        """
        return self._run_step(history, tracks, is_final=False)

    def finish_stream(
        self, history: BasebandSource, tracks: Sequence[TrackSpan]
    ) -> list[SignalRecord]:
        """Like `run_due_searches`, but also return the transmissions that the end cuts short."""
        return self._run_step(history, tracks, is_final=True)

    def is_explained(self, track: TrackSpan) -> bool:
        """Return whether the transmissions that have been found account for `track`."""
        start_s = max(track.start_s, self._now_s - _RETENTION_S)
        overlaps = [
            (item, min(item.end_s, track.end_s) - max(item.start_s - _SLACK_S, start_s))
            for item in self._list_known()
            if _get_band(item)[0] < track.high_hz and _get_band(item)[1] > track.low_hz
        ]
        overlaps = [(item, overlap_s) for item, overlap_s in overlaps if overlap_s > 0]
        if not overlaps:
            return False
        duration_s = track.end_s - start_s
        if sum(overlap_s for _, overlap_s in overlaps) < _MIN_EXPLAINED_EXTENT * duration_s:
            return False
        if track.protocol in PROTOCOLS or len(overlaps) > duration_s / 3 + 1:
            return True
        energy = sum(10 ** (item.snr_db / 10) * overlap_s for item, overlap_s in overlaps)
        low_hz = max(min(_get_band(item)[0] for item, _ in overlaps), track.low_hz)
        high_hz = min(max(_get_band(item)[1] for item, _ in overlaps), track.high_hz)
        return energy > _MIN_EXPLAINED_ENERGY * 10 ** (
            track.snr_db / 10
        ) * duration_s and high_hz - low_hz > _MIN_EXPLAINED_EXTENT * (track.high_hz - track.low_hz)

    def list_excluded_modes(self, track: TrackSpan) -> frozenset[str]:
        """Return the modes whose sync would have been found in `track`, and was not."""
        region = self._track_regions.get(track.track_id)
        return frozenset(
            layout.mode
            for schedule in (region.schedules.values() if region else ())
            for sync in schedule.syncs
            if schedule.miss_count and not schedule.has_matched
            if track.end_s - track.start_s > 0.7 * sync.duration_s
            for layout in sync.layouts
        )

    def _list_known(self) -> list[Transmission]:
        regions = *self._track_regions.values(), *self._sub_bands
        return self._reported + [
            transmission
            for region in regions
            for schedule in region.schedules.values()
            for transmission in schedule.incomplete
        ]

    def _run_step(
        self, history: BasebandSource, tracks: Sequence[TrackSpan], is_final: bool
    ) -> list[SignalRecord]:
        self._now_s = history.end_s
        self._update_regions(tracks)
        completed: list[Transmission] = []
        for region in list(self._sub_bands):
            completed += self._search_region(history, region, is_final)
        for region in self._track_regions.values():
            completed += self._search_region(history, region, is_final)
        if completed:
            self._reported = [t for t in self._reported if t.end_s > self._now_s - _RETENTION_S]
        return [create_record(item, self._now_s) for item in completed if not item.is_buried]

    def _update_regions(self, tracks: Sequence[TrackSpan]) -> None:
        open_ids = {track.track_id for track in tracks}
        self._track_regions = {
            track_id: region
            for track_id, region in self._track_regions.items()
            if track_id in open_ids or any(item.incomplete for item in region.schedules.values())
        }
        self._sub_bands = [
            region
            for region in self._sub_bands
            if region.track.end_s > self._now_s - _SUB_BAND_TIMEOUT_S
        ]
        for track in tracks:
            self._update_track_region(track)

    def _update_track_region(self, track: TrackSpan) -> None:
        region = self._track_regions.get(track.track_id)
        if not region:
            buffer = BandBuffer(track.start_s - LEAD_S)
            region = self._track_regions[track.track_id] = _Region(track, buffer)
        elif summarise_track(region.track) == summarise_track(track):
            region.track = track
            return
        region.track = track
        for baud, syncs in self._syncs_by_baud.items():
            schedule = region.schedules.get(baud)
            if any(may_hold_sync(track, sync) for sync in syncs):
                region.schedules[baud] = schedule or Schedule(syncs, track.start_s)
            elif schedule and not schedule.has_matched:
                del region.schedules[baud]

    def _search_region(
        self, history: BasebandSource, region: _Region, is_final: bool
    ) -> list[Transmission]:
        track, now_s, completed = region.track, self._now_s, []
        margin_hz = _KEYED_TONE_MARGIN_HZ if track.protocol in ("jt65", "q65") else _MARGIN_HZ
        margin_hz *= not region.is_sub_band
        band_hz = track.low_hz - margin_hz, track.high_hz + margin_hz
        watched = track._replace(end_s=now_s) if region.is_sub_band else track
        # FT8 comes first, since a track that it explains needs no other search.
        for baud, schedule in region.schedules.items():
            if not schedule.is_due(watched, now_s, is_final):
                continue
            if not region.is_sub_band and self._is_redundant(track, baud, schedule):
                schedule.postpone_search(now_s)
                continue
            start_s = max(track.start_s - LEAD_S, schedule.plan_start(now_s))
            baseband = region.buffer.read_baseband(history, band_hz, start_s)
            # Part of a transmission may lie outside its track.
            overhang_hz = min(schedule.syncs[0].widths_hz[0], _MAX_OVERHANG_HZ) + baud
            search_band_hz = track.low_hz - overhang_hz, track.high_hz + overhang_hz
            found = find_transmissions(baseband, schedule.syncs, search_band_hz)
            if not region.is_sub_band:
                completed += self._open_sub_bands(history, schedule, found, is_final)
            elif found:
                region.track = track._replace(end_s=now_s)
            completed += self._accept_found(region, schedule, found, is_final)
        start_s = min((item.needed_s for item in region.schedules.values()), default=now_s)
        region.buffer.retain_samples(history, band_hz, min(start_s, now_s))
        return completed

    def _is_redundant(self, track: TrackSpan, baud: float, schedule: Schedule) -> bool:
        """Return whether other searches have made that of `schedule` in `track` needless."""
        if schedule.incomplete:
            return False
        if self._is_covered(track.low_hz, track.high_hz, baud):
            return not track.is_ending or self.is_explained(track)
        # A crowd's track grows beyond the first transmissions that explain it.
        is_crowd = schedule.syncs[0].protocol == track.protocol
        return not schedule.has_matched and not is_crowd and self.is_explained(track)

    def _is_covered(self, low_hz: float, high_hz: float, baud: float) -> bool:
        """Return whether a sub-band's search at `baud` includes the band."""
        return any(
            baud in region.schedules
            and region.track.low_hz <= low_hz
            and region.track.high_hz >= high_hz
            for region in self._sub_bands
        )

    def _accept_found(
        self, region: _Region, schedule: Schedule, found: list[Transmission], is_final: bool
    ) -> list[Transmission]:
        """Plan the next search, and return the transmissions of `found` that are to be reported."""
        # A transmission that has faded since the last search is still reported.
        faded = [
            item
            for item in schedule.incomplete
            if item.significance >= MIN_SIGNIFICANCE
            and not any(is_duplicate(item, other) for other in found)
        ]
        completed, schedule.incomplete = [], []
        # Another region's incomplete transmission is that region's to report.
        known = self._list_known()
        for transmission in found + faded:
            if any(is_duplicate(transmission, other) for other in known):
                continue
            if is_final or transmission.end_s < self._now_s + _SLACK_S:
                completed.append(transmission)
                self._reported.append(transmission)
            else:
                schedule.incomplete.append(transmission)
        schedule.plan_search(self._now_s, found, may_back_off=not region.is_sub_band)
        return completed

    def _open_sub_bands(
        self,
        history: BasebandSource,
        schedule: Schedule,
        found: Sequence[Transmission],
        is_final: bool,
    ) -> list[Transmission]:
        """Search all around each crowd's transmission, where the detector misses weak ones."""
        completed = []
        for transmission in found:
            sync = transmission.sync
            centre_hz = transmission.centre_hz
            if sync.protocol not in CROWD_PROTOCOLS or self._is_covered(
                centre_hz, centre_hz, sync.baud
            ):
                continue
            # In a wide band, a search around each lone station would take a third of the scan.
            has_neighbour = any(
                sync.baud < abs(other.centre_hz - centre_hz) < _SUB_BAND_WIDTH_HZ / 2
                for other in (*found, *self._list_known())
            )
            if has_neighbour or history.band_hz[1] - history.band_hz[0] <= _MAX_NARROW_BAND_HZ:
                low_hz = max(centre_hz - _SUB_BAND_WIDTH_HZ / 2, history.band_hz[0])
                high_hz = min(low_hz + _SUB_BAND_WIDTH_HZ, history.band_hz[1])
                start_s = self._now_s - schedule.block_s
                sub_band = _Region(
                    TrackSpan(0, low_hz, high_hz, start_s, self._now_s, 0.0),
                    BandBuffer(start_s),
                    {sync.baud: Schedule(schedule.syncs, start_s)},
                    is_sub_band=True,
                )
                self._sub_bands.append(sub_band)
                completed += self._search_region(history, sub_band, is_final)
        return completed


def _get_band(transmission: Transmission) -> tuple[float, float]:
    """Return the band in which the detector sees `transmission`, with its sidebands."""
    half_width_hz = 0.6 * transmission.bandwidth_hz + 10
    return transmission.centre_hz - half_width_hz, transmission.centre_hz + half_width_hz
