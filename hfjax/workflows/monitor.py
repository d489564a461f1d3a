"""Joining a live source to the scanner, its log, its clips and its page, for `listen`."""

from collections.abc import Callable, Collection
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from hfjax.core.errors import UserError, format_choices
from hfjax.core.types import NOISE, UNKNOWN
from hfjax.inference.model_card import ModelCard
from hfjax.inference.recogniser import Classifier
from hfjax.live.clip_writer import ClipWriter
from hfjax.live.log_writer import LogWriter
from hfjax.live.monitor import Monitor
from hfjax.live.source import Source
from hfjax.web import DEFAULT_HOST, DEFAULT_PORT


def open_monitor(
    open_source: Callable[[], Source],
    runtime: Classifier,
    *,
    only: str | Collection[str] | None,
    log: str | Path | None,
    clips: str | Path | None,
    clip_quota_mb: float | None,
    clip_seconds: float | None,
    web: bool | int,
    web_host: str | None,
    **monitor_options: Any,
) -> Monitor[Any]:
    """Open the outputs, with `hfjax.listen`'s arguments, and only then the source.

    `monitor_options` go to `Monitor`. Raises `UserError` if an argument is invalid or an output
    cannot be written.
    """
    names = frozenset[str]() if only is None else _resolve_names(only, runtime.card)
    with ExitStack() as on_error:
        log_writer = clip_writer = None
        if log is not None:
            log_writer = on_error.enter_context(closing(LogWriter(Path(log))))
        if clips is not None:
            clip_writer = ClipWriter(Path(clips), clip_quota_mb, clip_seconds)
            on_error.callback(clip_writer.close)
        monitor: Monitor[Any] = Monitor(
            open_source(),
            runtime,
            has_viewers=web is not False,
            only=names,
            log=log_writer,
            clips=clip_writer,
            **monitor_options,
        )
        on_error.push(monitor)
        if web is not False:
            _serve_page(monitor, DEFAULT_PORT if web is True else web, web_host or DEFAULT_HOST)
        on_error.pop_all()
    return monitor


def _serve_page(monitor: Monitor[Any], port: int, host: str) -> None:
    from hfjax.web.server import serve_monitor

    server = serve_monitor(monitor, port=port, host=host)
    monitor.resources.callback(server.close)
    monitor.url = server.url


def _resolve_names(only: str | Collection[str], card: ModelCard) -> frozenset[str]:
    """Return the model's spelling of each name in `only`. Raises `UserError` if it has none."""
    protocols = sorted({*card.protocols, UNKNOWN} - {NOISE})
    spellings = {name.casefold(): name for name in (*card.classes, *protocols) if name != NOISE}
    items = only.split(",") if isinstance(only, str) else only
    requested = [name.strip() for name in items if name.strip()]
    for name in requested or [""]:
        if name.casefold() not in spellings:
            raise UserError(
                f"`only` has {name!r}, which is none of the model's protocols or modes; "
                f"{format_choices(name, protocols)}"
            )
    return frozenset(spellings[name.casefold()] for name in requested)
