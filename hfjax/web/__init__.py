"""The web page and its server. Only `server`, `routes` and `access` import aiohttp."""

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8073
