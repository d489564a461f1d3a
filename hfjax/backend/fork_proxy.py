"""Calls from a forked process that run in its parent.

A fork copies none of JAX's threads, so computing in the child would deadlock. While any `ForkSafe`
function exists, each fork gets a pipe to a thread of the parent, which runs its calls.
"""

import itertools
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

_functions: "weakref.WeakValueDictionary[int, ForkSafe[Any, Any]]" = weakref.WeakValueDictionary()
_keys = itertools.count()
_forking = threading.local()
_parent_connection: Connection | None = None
_parent_lock = threading.Lock()


class ForkSafe[Argument, Result]:
    """A function that always runs in the process that wrapped it, even in a fork.

    Its argument, result and errors must pickle.
    """

    def __init__(self, function: Callable[[Argument], Result]) -> None:
        self._function, self._pid, self._key = function, os.getpid(), next(_keys)
        _functions[self._key] = self

    @property
    def is_forked(self) -> bool:
        """Whether this process is a fork of the one that runs the function."""
        return os.getpid() != self._pid

    def __call__(self, argument: Argument) -> Result:
        if not self.is_forked or _parent_connection is None:
            return self._function(argument)
        with _parent_lock:
            _parent_connection.send((self._key, argument))
            result, error = _parent_connection.recv()
        if error:
            raise error
        return result


def _serve_child(connection: Connection, functions: dict[int, ForkSafe[Any, Any]]) -> None:
    with connection, suppress(EOFError, OSError):  # The child has exited.
        while True:
            key, argument = connection.recv()
            outcome: tuple[Any, Exception | None]
            try:
                outcome = functions[key](argument), None
            except Exception as error:
                outcome = None, error
            connection.send(outcome)


def _open_pipe() -> None:
    functions = dict(_functions)
    _forking.state = (*Pipe(), functions) if functions else None


def _start_server() -> None:
    if _forking.state:
        (parent_end, child_end, functions), _forking.state = _forking.state, None
        child_end.close()
        threading.Thread(target=_serve_child, args=(parent_end, functions), daemon=True).start()


def _connect_to_parent() -> None:
    global _parent_connection, _parent_lock
    if _forking.state:
        parent_end, _parent_connection, _ = _forking.state
        parent_end.close()
        _parent_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_open_pipe, after_in_parent=_start_server, after_in_child=_connect_to_parent
    )
