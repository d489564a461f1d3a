"""JAX's compilation cache on disk."""

import contextlib
import re
import warnings
from pathlib import Path
from typing import Any

import jax

_FAILURE = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.+?)'")


def enable_disk_cache(directory: Path) -> None:
    """Cache compiled programs in `directory`, if it can be created.

    JAX writes an entry in place and never replaces one, so a full disk or a kill would leave a
    truncated entry for good. Its only signal is a warning, on which that program's entries go.
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError:  # A read-only home only costs compile time.
        return
    jax.config.update("jax_compilation_cache_dir", str(directory))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    show_other_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *arguments: Any, **options: Any) -> None:
        if not (failure := _FAILURE.match(str(message))):
            return show_other_warning(message, *arguments, **options)
        with contextlib.suppress(OSError):
            for entry in directory.iterdir():
                if entry.name.startswith(f"{failure[2]}-"):
                    entry.unlink()

    warnings.showwarning = handle_warning
