"""Reading a pickle of NumPy arrays without running any code that it names.

NumPy's own constructors are never called either: a crafted `dtype` state can corrupt memory.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Num

from hfjax.core.errors import UserError


def decode_text(value: str | bytes) -> str:
    """Return `value` as text. Python 2's strings are unpickled as bytes."""
    return value.decode("latin1") if isinstance(value, bytes) else value


class _Dtype:
    def __init__(self, code: str | bytes, *flags: object) -> None:
        self.dtype = np.dtype(str(decode_text(code)))
        if self.dtype.kind not in "iuf":
            raise ValueError(f"it holds {self.dtype} where numbers should be")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(decode_text(state[1]))  # type: ignore[arg-type]


class PickledArray:
    """The placeholder that unpickling builds for a NumPy array."""

    values: Num[np.ndarray, "..."]

    def __init__(self, *ignored: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, pickled_dtype, is_fortran, raw = state
        self.values = np.frombuffer(raw, pickled_dtype.dtype).reshape(
            shape, order="F" if is_fortran else "C"
        )


def _read_buffer(
    raw: bytes, pickled_dtype: _Dtype, shape: tuple[int, ...], order: str
) -> PickledArray:
    array = PickledArray()
    array.__setstate__((1, shape, pickled_dtype, order == "F", raw))
    return array


# The first three are in the published files, and the rest in copies saved again by Python 3.
_ALLOWED_GLOBALS = {
    "numpy.core.multiarray._reconstruct": PickledArray,
    "numpy.ndarray": None,
    "numpy.dtype": _Dtype,
    "numpy.core.numeric._frombuffer": _read_buffer,
    "numpy.core.multiarray.scalar": lambda pickled_dtype, raw: np.frombuffer(
        raw, pickled_dtype.dtype
    ).item(),
    "_codecs.encode": lambda text, encoding: text.encode("latin1"),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        qualified_name = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        if qualified_name not in _ALLOWED_GLOBALS:
            raise ValueError(f"it would run {module}.{name}")
        return _ALLOWED_GLOBALS[qualified_name]


def read_pickle(path: Path) -> Any:
    """Return containers, numbers and strings, with a `PickledArray` for each array.

    Raises `UserError` if the pickle is corrupt or names anything else.
    """
    with path.open("rb") as file:
        try:
            return _Unpickler(file, encoding="bytes").load()
        except Exception as error:  # A corrupt pickle may raise any type.
            raise UserError(
                f"{path} is not a valid pickle of plain arrays ({error!s:.100}); download it again"
            ) from None
