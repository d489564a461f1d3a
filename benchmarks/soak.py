"""Run `listen` for a long time against a simulated B210 that streams in real time.

    python benchmarks/soak.py --scan     # 30 minutes at 2 MS/s: 50 signals, faults, two browsers
    python benchmarks/soak.py            # one channel for ten minutes at 5 MS/s
    python benchmarks/soak.py --faults   # the same with faults

Each checks that no sample is dropped, that every fault is counted, and that memory is flat. The
last line is JSON. The exit status is 1 if a check fails. --scan needs Playwright and Chromium,
and in a run of a few minutes its memory is still rising to its bound.
"""

import argparse
import json
import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import psutil
from soak_scan import run_scan

import hfjax
from hfjax.live.drivers.simulated_uhd import Fault, SimulatedUhd, Station

KINDS = "overflow", "late-overflow", "sequence", "skip", "stall"
DIAL_HZ, UPCONVERTER_HZ, SCENE_S = 7.102e6, 125e6, 4
MAX_GROWTH_MB = {"channel": 20, "scan": 50}
# Each gap ends every signal, so a scan's faults are far enough apart for long ones.
FAULT_INTERVAL_S = {"channel": 2, "scan": 120}


def create_keyed_station() -> Station:
    """Random 8-FSK for half of each scene, so that segments keep starting and ending."""
    tones_hz = np.random.default_rng(0).integers(8, size=125 * SCENE_S // 2) * 250 + 750
    audio = 0.01 * np.sin(2 * np.pi * np.cumsum(tones_hz.repeat(64)) / 8000)
    return Station(audio, 8000, DIAL_HZ + UPCONVERTER_HZ)


def create_faults(seconds: float, rate_hz: float, interval_s: float) -> list[Fault]:
    """One every `interval_s`, and at least one of each kind. Each loses up to 0.3 s."""
    rng = np.random.default_rng(1)
    interval_s = min(interval_s, seconds / (len(KINDS) + 1))
    faults = []
    for index, at_s in enumerate(np.arange(interval_s / 2, seconds - 1, interval_s)):
        kind = KINDS[index % len(KINDS)]
        lost = 0.3 * rate_hz if kind == "stall" else (0.1 * rate_hz) ** rng.random()
        faults.append(Fault(kind, int((at_s + rng.random() / 2) * rate_hz), int(lost)))
    return faults


def run_channel(
    options: Mapping[str, Any], faults: Sequence[Fault]
) -> tuple[SimulatedUhd, dict[str, int], list[float], dict[str, bool], dict[str, Any]]:
    """Return the radio, the counts, each second's resident MB, further checks and figures."""
    radio = SimulatedUhd([create_keyed_station()], faults, scene_s=SCENE_S)
    listener = hfjax.listen("uhd", driver=radio, **options)
    memory_mb: dict[int, float] = {}
    gaps_s: list[float] = []

    def record_memory(_: float) -> None:
        if (second := int(listener.status.time_s)) not in memory_mb:
            memory_mb[second] = psutil.Process().memory_info().rss / 1e6

    listener.on_decision = record_memory
    listener.on_gap = lambda start_s, end_s: gaps_s.append(end_s - start_s)
    covered_s = sum(segment.end_s - segment.start_s for segment in listener)
    counts, rate_hz = listener.status.counts, options["rate_hz"]
    checks = {
        "gaps_match_the_counts": round(sum(gaps_s) * rate_hz) == counts.lost + counts.dropped,
        "segments_cover_the_received_samples": abs(covered_s - counts.heard / rate_hz) < 1e-3,
    }
    return radio, asdict(counts), list(memory_mb.values()), checks, {}


def check_counts(
    counts: Mapping[str, int], faults: Sequence[Fault], radio: SimulatedUhd, sample_count: int
) -> dict[str, bool]:
    kinds = Counter(fault.kind for fault in faults)
    expected = {
        "lost": sum(fault.lost for fault in faults),
        "gaps": len(faults),
        "overflows": kinds["overflow"] + kinds["late-overflow"],
        "out_of_sequence": kinds["sequence"],
        "timeouts": 2 * kinds["stall"],
    }
    for name, count in ({"dropped": 0} | expected).items():
        print(f"{name:<16}{counts[name]:>12,} counted{count:>12,} injected")
    total = counts["heard"] + counts["lost"] + counts["dropped"]
    return {
        "no_drop": counts["dropped"] == 0 and counts["lost"] == expected["lost"],
        "every_fault_counted": expected.items() <= counts.items(),
        "losses_match_the_radio": counts["lost"] == radio.opened[0].streamers[0].lost,
        "every_sample_accounted_for": total == sample_count,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scan", action="store_true")
    parser.add_argument("--seconds", type=float, help="by default 1800 with --scan, else 600")
    parser.add_argument("--rate", type=float, help="by default 2e6 with --scan, else 5e6")
    parser.add_argument("--model", default="field")
    parser.add_argument("--faults", action="store_true", help="--scan always has them")
    parser.add_argument("--signals", dest="signal_count", type=int, default=50, help="with --scan")
    parser.add_argument("--browsers", type=int, default=2, help="with --scan")
    args = parser.parse_args()
    kind = "scan" if args.scan else "channel"
    args.seconds = args.seconds or (1800 if args.scan else 600)
    args.rate = args.rate or (2e6 if args.scan else 5e6)

    faults = []
    if args.faults or args.scan:
        faults = create_faults(args.seconds, args.rate, FAULT_INTERVAL_S[kind])
    options = {"model": args.model, "freq_hz": DIAL_HZ, "upconverter_hz": UPCONVERTER_HZ}
    options |= {"rate_hz": args.rate, "seconds": args.seconds}
    start_s, start_cpu_s = time.perf_counter(), time.process_time()
    radio, counts, memory_mb, checks, figures = (
        run_scan(options, faults, args.signal_count, args.browsers)
        if args.scan
        else run_channel(options, faults)
    )
    cores = (time.process_time() - start_cpu_s) / (time.perf_counter() - start_s)

    checks |= check_counts(counts, faults, radio, round(args.seconds * args.rate))
    fifths_mb = [round(float(np.median(part)), 1) for part in np.array_split(memory_mb, 5)]
    print("median resident MB in each fifth:", *fifths_mb)
    # A scan's bounded buffers take minutes to fill, so its first fifth is left out.
    checks["flat_memory"] = fifths_mb[-1] - fifths_mb[int(args.scan)] < MAX_GROWTH_MB[kind]
    for name, passes in checks.items():
        print(f"{'ok  ' if passes else 'FAIL'}  {name.replace('_', ' ')}")
    figures |= {"faults_injected": len(faults), "cores_used": round(cores, 3)}
    print(json.dumps(vars(args) | counts | checks | figures | {"resident_mb": fifths_mb}))
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
