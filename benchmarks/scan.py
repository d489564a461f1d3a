"""The speed of `hfjax scan`, beside a SciPy channeliser with the same model.

    .venv/bin/python benchmarks/scan.py [--model MODEL] [--scale FRACTION]

Each is a process of its own on a file of simulated IQ, timed from its start to its exit. A signal
is named if a record with its protocol overlaps it. The SciPy channeliser reads only the first
seconds of the 2 MS/s file, and its start-up is then not counted.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hfjax.core.types import SignalRecord
from hfjax.workflows.simulated_band import create_simulated_band

PEER_PATH = Path(__file__).parent / "peers" / "scipy_scan.py"
# The rate, the signals on the air at a time, and the seconds that hfjax and the peer read.
CASES = (192_000, 20, 60, 60), (2_000_000, 100, 20, 5)


def write_band(path: Path, rate_hz: int, signal_count: int, duration_s: int) -> list[SignalRecord]:
    """Write a simulated band as cf32, and return the signals that have a second or more in it."""
    band = create_simulated_band(rate_hz, signal_count)
    with path.open("wb") as file:
        for _ in range(duration_s):
            band.read_samples(rate_hz).tofile(file)
    return [record for record in band.take_records() if record.start_s < duration_s - 1]


def run_command(*arguments: object) -> tuple[float, list[dict]]:
    """Run Python with `arguments`, and return its wall time and its JSON lines."""
    start_s = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return time.perf_counter() - start_s, [json.loads(line) for line in output.splitlines()]


def compute_named_fraction(signals: list[SignalRecord], records: list[dict]) -> float:
    """Return the fraction of `signals` that one of `records` overlaps with the same protocol."""
    return sum(
        any(
            record["protocol"] == signal.protocol
            and abs(record["centre_hz"] - signal.centre_hz) < signal.bandwidth_hz / 2 + 25
            and record["start_s"] < signal.end_s
            and signal.start_s < record["end_s"]
            for record in records
        )
        for signal in signals
    ) / len(signals)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", default="field")
    parser.add_argument("--scale", type=float, default=1.0, help="of each file's duration")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        path, short_path = Path(directory) / "band.cf32", Path(directory) / "short.cf32"
        for rate_hz, signal_count, *durations_s in CASES:
            duration_s, peer_s = (max(round(args.scale * value), 2) for value in durations_s)
            scan = "-m", "hfjax", "scan", "--json", "--rate", rate_hz, "--model", args.model
            # The first runs fill the model's cache and the page cache.
            write_band(short_path, rate_hz, 1, 1)
            short_path.write_bytes(short_path.read_bytes()[: rate_hz // 10 * 8])
            run_command(*scan, short_path)
            peer_start_s, _ = run_command(PEER_PATH, short_path, rate_hz, args.model)

            signals = write_band(path, rate_hz, signal_count, duration_s)
            wall_s, records = run_command(*scan, path)
            with path.open("r+b") as file:
                file.truncate(peer_s * rate_hz * 8)
            peer_wall_s, peer_records = run_command(PEER_PATH, path, rate_hz, args.model)
            peer_wall_s -= peer_start_s * (peer_s < duration_s)
            peer_signals = [signal for signal in signals if signal.start_s < peer_s - 1]
            speed, peer_speed = duration_s / wall_s, peer_s / peer_wall_s
            result = {
                "rate_hz": rate_hz,
                "signal_count": signal_count,
                "duration_s": duration_s,
                "hfjax_real_time": speed,
                "scipy_real_time": peer_speed,
                "speed_up": speed / peer_speed,
                "hfjax_named": compute_named_fraction(signals, records),
                "scipy_named": compute_named_fraction(peer_signals, peer_records),
            }
            print(json.dumps({name: round(value, 2) for name, value in result.items()}), flush=True)


if __name__ == "__main__":
    main()
