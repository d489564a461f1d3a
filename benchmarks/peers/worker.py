"""A benchmark worker: warm up, then run for as many seconds as each line of input says."""

import json
import sys
import time
from collections.abc import Callable


def measure_rate(step: Callable[[], int], seconds: float, wait: Callable[[], object]) -> float:
    start_time, window_count = time.perf_counter(), 0
    while time.perf_counter() - start_time < seconds:
        window_count += step()
    wait()
    return window_count / (time.perf_counter() - start_time)


def serve_requests(step: Callable[[], int], check: object, wait: Callable[[], object]) -> None:
    """`step` returns the windows that it processed, and `wait` blocks until queued work ends."""
    start_time = time.perf_counter()
    for _ in range(3):
        step()
    wait()
    print(json.dumps({"compile_s": time.perf_counter() - start_time, "check": check}), flush=True)
    for line in sys.stdin:
        measure_rate(step, float(line) / 5, wait)
        print(json.dumps({"windows_per_s": measure_rate(step, float(line), wait)}), flush=True)
