"""Compiling several programs at once."""

import gc
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import jax

from hfjax.backend.configure import release_freed_memory

# XLA compiles a program's kernels in parallel, but its HLO passes on one thread, so a second
# program is enough to fill the cores. Each further one would add to the peak memory.
_THREAD_COUNT = 2


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Tracing allocates many long-lived objects, which each collection would scan again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _compile_program(program: jax.stages.Lowered) -> jax.stages.Compiled:
    compiled = program.compile()
    release_freed_memory()
    return compiled


def compile_concurrently(programs: Iterable[jax.stages.Traced]) -> list[jax.stages.Compiled]:
    """Compile each of `programs` on another thread, while this one traces and lowers the next."""
    pool = ThreadPoolExecutor(_THREAD_COUNT, "hfjax-compile")
    try:
        with _pause_garbage_collection():
            futures = [pool.submit(_compile_program, program.lower()) for program in programs]
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)
