"""A model as a `jax.export` artefact, which runs on JAX alone."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

import jax
from jaxtyping import Array, Float, Inexact

from hfjax.exporters.header import format_header
from hfjax.models.model_file import Model

PLATFORMS = "cpu", "cuda", "rocm", "tpu"
_LOCATION_LIMIT = "jax_traceback_in_locations_limit"


@contextmanager
def _omit_source_locations() -> Iterator[None]:
    """JAX would write the path of every calling file, and so the user's name, into the export."""
    limit = jax.config.values[_LOCATION_LIMIT]
    jax.config.update(_LOCATION_LIMIT, 0)
    try:
        yield
    finally:
        jax.config.update(_LOCATION_LIMIT, limit)


def export_stablehlo(model: Model, source_digest: str | None) -> bytes:
    """Return a zip of the serialised function and the header that names its classes.

    `source_digest` is the SHA-256 of the model file, if any.
    """

    def log_probabilities(samples: Inexact[Array, "b window"]) -> Float[Array, "b classes"]:
        # The layers plan their work with NumPy, so the symbolic batch stays outside them.
        return jax.vmap(lambda window: model.log_probabilities(window[None])[0])(samples)

    shape = jax.export.symbolic_shape(f"batch, {model.task.window}")
    samples = jax.ShapeDtypeStruct(shape, model.card.dtype)
    with _omit_source_locations():
        exported = jax.export.export(jax.jit(log_probabilities), platforms=PLATFORMS)(samples)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(zipfile.ZipInfo("header.json"), format_header(model, source_digest))
        archive.writestr(zipfile.ZipInfo("function"), bytes(exported.serialize()))
    return content.getvalue()
