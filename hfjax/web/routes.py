"""The page's files and the requests that it makes.

A browser polls, and asks again only after an answer. The server keeps nothing for it, so a slow
one just updates less often.
"""

import asyncio
import json
import math
import secrets
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import asdict
from pathlib import Path
from typing import Any

from aiohttp import web
from pydantic import BaseModel, ValidationError

from hfjax.core.errors import UserError
from hfjax.reporting.record_csv import SIGNAL_COLUMNS, format_csv
from hfjax.web.audio import encode_wav
from hfjax.web.occupancy import compute_occupancy
from hfjax.web.protocols import describe_protocol
from hfjax.web.session import Session
from hfjax.web.signal_index import BoxQuery, IndexedSignal, SignalFilter, TableQuery
from hfjax.web.waterfall import DB_PER_CODE, TileQuery

STATIC_DIRECTORY = Path(__file__).parent / "static"
# Not from `mimetypes`: the Windows registry can give scripts a type that browsers refuse.
_CONTENT_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_TABLE_FIELDS = (
    "protocol", "mode", "confidence", "centre_hz", "bandwidth_hz", "freq_hz", "snr_db", "baud",
    "utc", "addresses",
)  # fmt: skip


class Routes:
    """The request handlers of `session`. Queries run on `executor`, off the event loop.

    Attributes:
        status_time_s: When a page last asked for the status, by `time.monotonic`.
        poll_error: Why the session is no longer updated, if it is not.
    """

    def __init__(self, session: Session, executor: Executor) -> None:
        self.status_time_s = -math.inf
        self.poll_error: str | None = None
        self._session, self._index, self._executor = session, session.index, executor
        self._server_id = secrets.token_hex(8)
        self._audio_lock = asyncio.Lock()
        self._files = {
            path.name: (path.read_bytes(), _CONTENT_TYPES[path.suffix])
            for path in STATIC_DIRECTORY.iterdir()
            if path.suffix in _CONTENT_TYPES
        }

    def list_routes(self) -> list[web.RouteDef]:
        """Return the routing table. No route changes anything."""
        return [
            web.get("/", self._get_file),
            web.get("/static/{name}", self._get_file),
            web.get("/api/status", self._get_status),
            web.get("/api/tile", self._get_tile),
            web.get("/api/boxes", self._get_boxes),
            web.get("/api/occupancy", self._get_occupancy),
            web.get("/api/protocols", self._get_protocols),
            web.get("/api/signals", self._get_table),
            web.get("/api/signals.csv", self._export_csv),
            web.get(r"/api/signals/{id:\d{1,18}}", self._get_details),
            web.get(r"/api/signals/{id:\d{1,18}}/audio", self._get_audio),
        ]

    async def _run_query[T](self, function: Callable[..., T], *arguments: Any) -> T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._executor, function, *arguments)

    async def _get_file(self, request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        if name not in self._files:
            raise web.HTTPNotFound
        body, content_type = self._files[name]
        return web.Response(body=body, content_type=content_type, charset="utf-8")

    async def _get_status(self, request: web.Request) -> web.Response:
        self.status_time_s = time.monotonic()
        status: dict[str, Any] = asdict(self._session.get_status())
        spans = status.pop("observed_spans") or [(0.0, 0.0)]
        if self.poll_error:
            status |= {"state": "failed", "problems": [self.poll_error]}
        if self._index.dropped_count:
            status["counts"]["earliest signals not listed"] = self._index.dropped_count
        status |= {
            "server_id": self._server_id,
            "start_s": min(start_s for start_s, _ in spans),
            "end_s": max(end_s for _, end_s in spans),
            "has_waterfall": self._session.waterfall is not None,
            "revision": self._index.revision,
            "signal_count": self._index.signal_count,
            "active_count": len(self._index.active_ids),
        }
        return _create_json_response(status)

    async def _get_tile(self, request: web.Request) -> web.Response:
        query, waterfall = _parse_query(TileQuery, request), self._session.waterfall
        tile = await self._run_query(waterfall.render_tile, query) if waterfall else None
        if waterfall is None or tile is None:
            return web.Response(status=204)
        header = {name: value for name, value in vars(tile).items() if name != "codes"}
        header |= {"column_count": tile.codes.shape[1], "latest_s": waterfall.end_s}
        header |= {"db_per_code": DB_PER_CODE}
        return web.Response(body=tile.codes.tobytes(), headers={"X-Tile": _encode_json(header)})

    async def _get_boxes(self, request: web.Request) -> web.Response:
        query = _parse_query(BoxQuery, request)
        boxes, is_merged = await self._run_query(self._index.query_boxes, query)
        return _create_json_response({"boxes": boxes, "is_merged": is_merged})

    async def _get_occupancy(self, request: web.Request) -> web.Response:
        query, status = _parse_query(SignalFilter, request), self._session.get_status()
        arguments = self._index, query, status.observed_spans, status.origin_unix_s or 0.0
        return _create_json_response(await self._run_query(compute_occupancy, *arguments))

    async def _get_protocols(self, request: web.Request) -> web.Response:
        return _create_json_response(await self._run_query(self._index.count_protocols))

    async def _get_table(self, request: web.Request) -> web.Response:
        query = _parse_query(TableQuery, request)
        count, signals = await self._run_query(self._index.query_table, query)
        protocols = await self._run_query(self._index.list_protocols)
        rows = [
            _describe_signal(signal, {name: getattr(signal.record, name) for name in _TABLE_FIELDS})
            for signal in signals
        ]
        return _create_json_response({"count": count, "rows": rows, "protocols": protocols})

    async def _export_csv(self, request: web.Request) -> web.StreamResponse:
        chunks = self._iterate_csv_chunks(_parse_query(TableQuery, request))
        response = web.StreamResponse()
        response.content_type, response.charset = "text/csv", "utf-8"
        response.headers["Content-Disposition"] = 'attachment; filename="signals.csv"'
        await response.prepare(request)
        try:
            while chunk := await self._run_query(next, chunks, b""):
                await response.write(chunk)
        except ConnectionError:
            pass  # The download was cancelled.
        return response

    def _iterate_csv_chunks(self, query: TableQuery) -> Iterator[bytes]:
        yield format_csv([], SIGNAL_COLUMNS).encode()
        for signals in filter(None, self._index.iterate_batches(query)):
            records = [signal.record for signal in signals]
            yield format_csv(records, SIGNAL_COLUMNS, has_header=False).encode()

    async def _get_details(self, request: web.Request) -> web.Response:
        signal = await self._find_signal(request)
        definition = await self._run_query(describe_protocol, signal.record.protocol)
        details = _describe_signal(signal, signal.record.to_dict())
        return _create_json_response(details | {"definition": definition})

    async def _get_audio(self, request: web.Request) -> web.Response:
        signal = await self._find_signal(request)
        try:
            # One at a time, so that a worker stays free for the waterfall.
            async with self._audio_lock:
                audio = await self._run_query(self._session.read_audio, signal)
        except (UserError, OSError) as error:
            reason = str(error).encode(errors="replace")
            return web.Response(status=404, body=reason, content_type="text/plain", charset="utf-8")
        return web.Response(body=encode_wav(audio), content_type="audio/wav")

    async def _find_signal(self, request: web.Request) -> IndexedSignal:
        signals = await self._run_query(self._index.get_signals, [int(request.match_info["id"])])
        if not signals:
            raise web.HTTPNotFound(text="no signal has this id")
        return signals[0]


def _parse_query[T: BaseModel](query_type: type[T], request: web.Request) -> T:
    try:
        return query_type.model_validate(dict(request.query))
    except ValidationError as error:
        fault = error.errors()[0]
        raise web.HTTPBadRequest(text=f"{fault['loc'][0]}: {fault['msg']}") from None


def _describe_signal(signal: IndexedSignal, fields: dict[str, Any]) -> dict[str, Any]:
    """The record's `fields`, with its times replaced by those on the page's axis."""
    return fields | {name: value for name, value in signal._asdict().items() if name != "record"}


def _encode_json(content: Any) -> str:
    options: dict[str, Any] = {"separators": (",", ":"), "default": lambda value: value.tolist()}
    try:
        return json.dumps(content, allow_nan=False, **options)
    except ValueError:
        # JSON has no NaN or infinity.
        return _encode_json(
            json.loads(json.dumps(content, **options), parse_constant=lambda _: None)
        )


def _create_json_response(content: Any) -> web.Response:
    return web.json_response(text=_encode_json(content))
