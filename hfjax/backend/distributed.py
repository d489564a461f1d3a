"""One job on several hosts. Each runs the same program, and the primary one writes the files."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all, process_allgather

from hfjax.backend.configure import configure_jax
from hfjax.core.errors import UserError


def is_primary() -> bool:
    """Whether this is process 0."""
    configure_jax()
    return jax.process_index() == 0


def run_on_primary[Result](job: Callable[[], Result]) -> Result:
    """Run `job` on process 0. Every process gets its result, which must be JSON, or its error."""
    configure_jax()
    if jax.process_count() == 1:
        return job()
    outcome: dict[str, Any] = {}
    if is_primary():
        try:
            outcome["result"] = job()
        except (UserError, OSError) as error:
            outcome["error"] = str(error)
    text = np.frombuffer(json.dumps(outcome).encode(), np.uint8)
    size = int(broadcast_one_to_all(np.int32(len(text))))
    outcome = json.loads(broadcast_one_to_all(np.resize(text, size)).astype(np.uint8).tobytes())
    if "error" in outcome:
        raise UserError(outcome["error"])
    return outcome["result"]


@contextmanager
def enter_on_primary(context: AbstractContextManager[None]) -> Iterator[None]:
    """Enter `context` on process 0. If that fails, it fails on every process."""
    with ExitStack() as stack:
        run_on_primary(lambda: stack.enter_context(context))
        try:
            yield
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            # JAX has no error type for a lost peer. An exhausted device is reported elsewhere.
            is_runtime_error = not isinstance(error, UserError) and jax.process_count() > 1
            if not is_runtime_error or "gloo" not in str(error).lower():
                raise
            raise UserError("another process stopped; start them all again to resume") from None


def broadcast_arrays[Arrays](arrays: Arrays) -> Arrays:
    """Return process 0's pytree of `arrays` on every process."""
    return arrays if jax.process_count() == 1 else broadcast_one_to_all(arrays)


def reduce_all(condition: bool) -> bool:
    """Wait for every process, and return whether `condition` is true on all."""
    if jax.process_count() == 1:
        return condition
    return bool(process_allgather(np.bool_(condition)).all())
