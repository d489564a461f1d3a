import os
import subprocess
import sys

PROGRAM = """
import jax
from hfjax.backend.configure import configure_jax
configure_jax()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
print(jax.jit(jax.numpy.square)(3))
"""


def test_truncated_cache_entry_is_replaced_silently(tmp_path):
    def run_program():
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
        result = subprocess.run(
            [sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True
        )
        assert (result.stdout, result.stderr) == ("9\n", "")

    run_program()
    (entry,) = tmp_path.rglob("jit_square-*")
    size = entry.stat().st_size
    os.truncate(entry, size // 2)
    run_program()
    assert entry.stat().st_size > 0.9 * size
