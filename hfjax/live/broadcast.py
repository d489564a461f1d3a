"""Passing a monitor's events to viewers, none of which can delay it."""

from collections import deque
from collections.abc import Callable
from threading import Lock
from typing import Self

from hfjax.live.events import SignalEvent
from hfjax.wideband.events import SpectrumRow

MAX_EVENTS, MAX_ROW_BYTES = 10_000, 1 << 25
MAX_ENDED_SIGNALS = 2000


class Subscription:
    """A bounded queue of one viewer's messages, from which the oldest are dropped.

    Attributes:
        dropped_count: The events that were dropped. If it has grown, list the signals again.
    """

    def __init__(self, remove_subscription: Callable[["Subscription"], None]) -> None:
        self.dropped_count = 0
        self._remove_subscription, self._lock = remove_subscription, Lock()
        self._events, self._rows = deque[SignalEvent](maxlen=MAX_EVENTS), deque[SpectrumRow]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Receive no more messages."""
        self._remove_subscription(self)

    def take_messages(self) -> list[SignalEvent | SpectrumRow]:
        """Remove and return the rows and the events so far, each kind in order, without waiting."""
        with self._lock:
            messages: list[SignalEvent | SpectrumRow] = [*self._rows, *self._events]
            self._rows.clear()
            self._events.clear()
        return messages

    def put_message(self, message: SignalEvent | SpectrumRow) -> None:
        """Append `message`."""
        with self._lock:
            if isinstance(message, SignalEvent):
                self.dropped_count += len(self._events) == self._events.maxlen
                self._events.append(message)
                return
            if len(self._rows) * message.density.nbytes > MAX_ROW_BYTES:
                self._rows.popleft()
            self._rows.append(message)


class Broadcast:
    """Has the latest event of each recent signal, and copies each message to every subscription."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._subscriptions = set[Subscription]()
        self._open: dict[int, SignalEvent] = {}
        self._ended = deque[SignalEvent](maxlen=MAX_ENDED_SIGNALS)

    def create_subscription(self) -> Subscription:
        """Return a subscription to all later messages, until it is closed."""
        with self._lock:
            self._subscriptions.add(subscription := Subscription(self._remove_subscription))
        return subscription

    def list_signals(self, is_open_only: bool) -> list[SignalEvent]:
        """Return the latest event of each recent signal that has ended, then of each open one."""
        with self._lock:
            return [*(() if is_open_only else self._ended), *self._open.values()]

    def publish_message(self, message: SignalEvent | SpectrumRow) -> None:
        """Pass `message` to every subscription."""
        with self._lock:
            match message:
                case SignalEvent(kind="end"):
                    self._open.pop(message.signal_id, None)
                    if not message.is_retracted:
                        self._ended.append(message)
                case SignalEvent():
                    self._open[message.signal_id] = message
            for subscription in self._subscriptions:
                subscription.put_message(message)

    def _remove_subscription(self, subscription: Subscription) -> None:
        with self._lock:
            self._subscriptions.discard(subscription)
