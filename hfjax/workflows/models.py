"""Finding a trained model, which needs no JAX, and opening or exporting it."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from hfjax.core.errors import UserError, format_choices
from hfjax.core.files import lock_output_file, write_atomically
from hfjax.core.headers import parse_versioned
from hfjax.core.registry import Registry
from hfjax.workflows import run_directory

if TYPE_CHECKING:
    from hfjax.models.model_file import Model

SHIPPED_DIRECTORY = Path(__file__).parents[1] / "models" / "shipped"
SHIPPED = Registry(
    "model",
    {path.stem: path for path in sorted(SHIPPED_DIRECTORY.glob(f"*{run_directory.MODEL_SUFFIX}"))},
)


def resolve_model_path(model: str | Path) -> Path:
    """Return the file of a shipped model, of a run's best fold, or `model` itself.

    Raises `UserError` if there is no such model, or if the name is ambiguous.
    """
    path = Path(model)
    if isinstance(model, str) and model in SHIPPED:
        if path.is_file() or (path / run_directory.HEADER).exists():
            raise UserError(f"{model!r} is both a shipped model and a path here; write ./{model}")
        return SHIPPED[model]
    if not path.exists():
        raise UserError(
            f"{str(model)!r} is no model, file or run; {format_choices(str(model), SHIPPED)}"
        )
    if path.is_file() and path.suffix.lower() in (".onnx", ".jax"):
        raise UserError(
            f"{path} is an export for other programs; name the run or the "
            f"{run_directory.MODEL_SUFFIX} file that it came from"
        )
    return _find_best_fold(path) if path.is_dir() else path


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def load(model: str | Path) -> "Model":
    """Open a trained model.

    Args:
        model: A shipped model's name, a model file, or a run directory, whose fold with the
            lowest validation loss is opened.

    Raises:
        UserError: If `model` is missing, corrupt or unfinished, or needs a plugin.
    """
    path = resolve_model_path(model)
    from hfjax.backend.configure import configure_jax
    from hfjax.models.model_file import read_model

    configure_jax()
    return read_model(path)


def _find_best_fold(directory: Path) -> Path:
    header = directory / run_directory.HEADER
    if not header.exists():
        raise UserError(f"{directory} is not a run; name a directory that hfjax train wrote")
    parse_versioned(header.read_bytes(), header, run_directory.FORMAT, run_directory.VERSION)
    metrics = run_directory.read_metrics(directory)
    if metrics is None:
        raise UserError(
            f"the run in {directory} is unfinished; run the same hfjax train command again"
        )
    best = min(metrics["folds"], key=run_directory.get_validation_loss)
    if best["validation_loss"] is None:
        raise UserError(
            f"every fold in {directory} diverged; lower training.learning_rate and retrain"
        )
    return run_directory.get_fold_model_path(directory, best["fold"])


def export(model: str | Path, out: str | Path, *, overwrite: bool = False) -> "Model":
    """Write a run's best fold, or any other model, as one self-contained file.

    Args:
        model: As for `load`.
        out: The file to write. `.onnx` gives ONNX, `.jax` a `jax.export` artefact, and any other
            suffix a model file.
        overwrite: Whether to replace an existing file.

    Returns:
        The model that was exported.

    Raises:
        UserError: If `model` cannot be loaded, `out` exists, or the network has no ONNX form.
    """
    out = Path(out)
    model_path = resolve_model_path(model)
    loaded = load(model_path)
    convert = {".onnx": _convert_to_onnx, ".jax": _convert_to_stablehlo}.get(out.suffix.lower())
    with lock_output_file(out, overwrite):
        if convert:
            with write_atomically(out) as temporary_path:
                temporary_path.write_bytes(convert(loaded, hash_file(model_path)))
        else:
            loaded.save(out)
    return loaded


def _convert_to_stablehlo(model: "Model", source_digest: str) -> bytes:
    from hfjax.exporters.stablehlo import export_stablehlo

    return export_stablehlo(model, source_digest)


def _convert_to_onnx(model: "Model", source_digest: str) -> bytes:
    from hfjax.exporters.onnx.convert import export_onnx
    from hfjax.exporters.onnx.graph import UnsupportedOperationError

    try:
        return export_onnx(model, source_digest)
    except UnsupportedOperationError as error:
        raise UserError(
            f"the network {model.network.config.name!r} has no ONNX form because of {error}; "
            f"export a .jax or {run_directory.MODEL_SUFFIX} file instead"
        ) from None
