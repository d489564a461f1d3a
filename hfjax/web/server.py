"""The HTTP server, on a thread of its own."""

import asyncio
import errno
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Self

from aiohttp import web

from hfjax.core.errors import UserError
from hfjax.web import DEFAULT_HOST, DEFAULT_PORT
from hfjax.web.access import SECURITY_HEADERS, create_guard, resolve_token
from hfjax.web.routes import Routes
from hfjax.web.session import Session

if TYPE_CHECKING:
    from hfjax.live.monitor import Monitor

# A page asks for the status once a second.
_FINAL_STATUS_TIMEOUT_S = 1.3


class WebServer:
    """Serves the page for `session` from its construction until `close`, which closes `session`.

    Args:
        session: What the page shows.
        port: 0 takes any free port.
        host: The address to bind.
        token: What a browser must present. See `resolve_token` for the default.

    Attributes:
        url: The page's address, with the token if there is one.

    Raises:
        UserError: The address cannot be bound, or the token is invalid.
    """

    def __init__(
        self,
        session: Session,
        *,
        port: int = DEFAULT_PORT,
        host: str = DEFAULT_HOST,
        token: str | None = None,
    ) -> None:
        try:
            token = resolve_token(host, token)
            self._socket = _bind_socket(host, port)
        except UserError:
            session.close()
            raise
        self.url = format_url(host, self._socket.getsockname()[1], token)
        self._session, self._guard = session, create_guard(token)
        self._executor = ThreadPoolExecutor(2, "web-query")
        self._routes = Routes(session, self._executor)
        self._is_closing, self._loop = threading.Event(), asyncio.new_event_loop()
        self._stop_serving = asyncio.Event()
        self._poller = threading.Thread(target=self._poll_session, name="web-poll", daemon=True)
        self._thread = threading.Thread(target=self._run_event_loop, name="web", daemon=True)
        self._poller.start()
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait_until_closed(self) -> None:
        """Block until another thread calls `close`, or until Ctrl-C."""
        # With a timeout, since an untimed wait ignores Ctrl-C on Windows.
        while not self._is_closing.wait(0.5):
            pass

    def close(self) -> None:
        """Give open pages a second to read the final state, and stop serving."""
        if self._is_closing.is_set():
            return
        self._is_closing.set()
        try:
            self._poller.join()
            if time.monotonic() - self._routes.status_time_s < _FINAL_STATUS_TIMEOUT_S:
                time.sleep(_FINAL_STATUS_TIMEOUT_S)
        finally:
            self._loop.call_soon_threadsafe(self._stop_serving.set)
            self._thread.join()
            self._executor.shutdown(cancel_futures=True)
            self._session.close()

    def _poll_session(self) -> None:
        try:
            while not self._is_closing.is_set():
                self._session.poll_source()
                self._is_closing.wait(self._session.poll_interval_s)
            self._session.poll_source()
        except Exception as error:
            # Otherwise the page would freeze, and still say that it is live.
            self._routes.poll_error = f"The page is no longer updated: {error!r}"
            raise

    def _run_event_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve_requests())

    async def _serve_requests(self) -> None:
        application = web.Application(middlewares=[self._guard])
        application.add_routes(self._routes.list_routes())
        application.on_response_prepare.append(_add_headers)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.2)
        await runner.setup()
        await web.SockSite(runner, self._socket).start()
        await self._stop_serving.wait()
        await runner.cleanup()


def serve_monitor(
    monitor: "Monitor",
    *,
    port: int = DEFAULT_PORT,
    host: str = DEFAULT_HOST,
    token: str | None = None,
) -> WebServer:
    """Serve the page for a live source. The other arguments and the errors are `WebServer`'s."""
    from hfjax.web.monitor_session import MonitorSession

    return WebServer(MonitorSession(monitor), port=port, host=host, token=token)


def format_url(host: str, port: int, token: str | None) -> str:
    """Return the address of the page of a server that is bound to `host` and `port`."""
    if host in ("", "0.0.0.0", "::"):
        host = socket.gethostname()
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return f"http://{authority}/" + (f"?token={token}" if token else "")


def _bind_socket(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise UserError(f"port {port} is outside 0 to 65535")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UserError(f"port {port} is in use; choose another, or 0 for any") from None
        is_system_error = error.errno is not None and error.errno > 0
        reason = os.strerror(error.errno or 0) if is_system_error else "the name is not known"
        raise UserError(f"cannot serve on {host!r}, port {port}: {reason}") from None


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SECURITY_HEADERS | {"Cache-Control": "no-store"})
