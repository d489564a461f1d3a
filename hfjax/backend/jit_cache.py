"""Caching traced programs between calls, since tracing one takes about a second."""

import functools
from collections.abc import Callable
from typing import Any, cast

from hfjax.backend.dispatch import BackendPolicy, get_policy
from hfjax.core.registry import has_plugin_name

_MAX_ENTRIES = 8
_CACHES: list[Any] = []


def cache_compiled[Builder: Callable[..., Any]](build: Builder) -> Builder:
    """Memoise `build` on its positional arguments and the backend policy.

    Calls that name a plugin are not cached: its code may change under the same name, as it does
    in a notebook.
    """

    @functools.lru_cache(_MAX_ENTRIES)
    def build_cached(policy: BackendPolicy, *arguments: Any) -> Any:
        return build(*arguments)

    @functools.wraps(build)
    def get_compiled(*arguments: Any) -> Any:
        if has_plugin_name(arguments):
            return build(*arguments)
        return build_cached(get_policy(), *arguments)

    _CACHES.append(build_cached)
    return cast(Builder, get_compiled)


def clear_caches() -> None:
    """Drop every cached program."""
    for cache in _CACHES:
        cache.cache_clear()
