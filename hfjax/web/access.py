"""Which requests the server answers, and the headers that confine the page."""

import ipaddress
import os
import re
import secrets

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from hfjax.core.errors import UserError

TOKEN_VARIABLE = "HFJAX_WEB_TOKEN"
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; media-src blob:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::(\d{1,5}))?", re.ASCII)


def is_loopback(host: str) -> bool:
    """Return whether `host` is "localhost" or a loopback address. No name is resolved."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def resolve_token(host: str, token: str | None = None) -> str | None:
    """Return the token that a server bound to `host` requires.

    It is `token`, else `$HFJAX_WEB_TOKEN`, else a random one unless `host` is loopback.
    Raises `UserError` if the token is short, or would need quoting in a URL.
    """
    token = token or os.environ.get(TOKEN_VARIABLE)
    if not token:
        return None if is_loopback(host) else secrets.token_urlsafe(24)
    if not re.fullmatch(r"[\w-]{16,256}", token, re.ASCII):
        raise UserError(f"the token in ${TOKEN_VARIABLE} must be 16 to 256 letters, digits, - or _")
    return token


def create_guard(token: str | None) -> Middleware:
    """Return a middleware that refuses other sites' requests, and those without `token`."""

    @web.middleware
    async def check_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "").lower()
        match = _HOST_HEADER.fullmatch(host)
        # DNS rebinding reaches loopback under another name. It cannot obtain the token.
        if not match or not (token or is_loopback(match[1] or match[2])):
            raise web.HTTPForbidden(text="the Host header is not a loopback address")
        if _is_cross_origin(request, host):
            raise web.HTTPForbidden(text="the request comes from another origin")
        if token:
            # Browsers share cookies between the ports of a host.
            _check_token(request, token, f"hfjax-token-{match[3] or 'default'}")
        return await handler(request)

    return check_request


def _is_cross_origin(request: web.Request, host: str) -> bool:
    origin = request.headers.get("Origin")
    if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
        return True
    # An <img> or <audio> element sends no Origin. Another site may link to the page only.
    site = request.headers.get("Sec-Fetch-Site", "none")
    return request.path != "/" and site not in ("none", "same-origin")


def _check_token(request: web.Request, token: str, cookie_name: str) -> None:
    def is_valid(value: str) -> bool:
        return value.isascii() and secrets.compare_digest(value, token)

    if request.path == "/" and is_valid(request.query.get("token", "")):
        redirect = web.HTTPSeeOther("./")
        redirect.set_cookie(cookie_name, token, httponly=True, samesite="Lax")
        raise redirect
    if not is_valid(request.cookies.get(cookie_name, "")):
        raise web.HTTPUnauthorized(text="open the address that hfjax printed, with its token")
