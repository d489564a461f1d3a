"""Calls that an exporter can recognise, because its runtime has one operator for the whole call."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

import jax
import numpy as np

PREFIX = "hfjax:"
_IS_EXPORTING = ContextVar("is_exporting", default=False)


@contextmanager
def export_mode() -> Iterator[None]:
    """Trace layers for an exporter, in this thread."""
    token = _IS_EXPORTING.set(True)
    try:
        yield
    finally:
        _IS_EXPORTING.reset(token)


def is_export_mode() -> bool:
    """Whether the caller is being traced inside `export_mode`."""
    return _IS_EXPORTING.get()


def composite_op[Function: Callable[..., Any]](function: Function) -> Function:
    """In `export_mode`, make each call one equation of the jaxpr, named after `function`.

    Arguments that are tuples of integers stay static, and also reach the equation as constant
    arrays.
    """

    @functools.wraps(function)
    def call_composite(*args: Any, **kwargs: Any) -> Any:
        if not is_export_mode():
            return function(*args, **kwargs)
        args = inspect.signature(function).bind(*args, **kwargs).args

        def call_traced(*tracers: Any) -> Any:
            pairs = zip(args, tracers, strict=True)
            return function(*(arg if isinstance(arg, tuple) else tracer for arg, tracer in pairs))

        call_traced.__name__ = PREFIX + function.__name__
        return jax.jit(call_traced)(*(np.array(x) if isinstance(x, tuple) else x for x in args))

    return cast(Function, call_composite)
