"""The disk quota of a directory of clips. It covers only the clips that nobody has touched."""

import os
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

from hfjax.core.errors import UserError
from hfjax.live.clip_format import read_unmodified_clip
from hfjax.recordings.sigmf_files import DATA, META


class ClipQuota:
    """Evicts the oldest finished clips in `directory` to keep all within `quota_mb`.

    Raises `UserError` if the clips that are there already exceed it, since they may have been
    saved under a larger quota.

    Attributes:
        evicted_count: The clips that have been deleted.
        simulated_flags: Whether each clip that was there at first is simulated.
    """

    def __init__(self, directory: Path, quota_mb: float) -> None:
        self._directory, self._max_bytes = directory, quota_mb * 1e6
        self._finished = OrderedDict[Path, int]()
        self._used_bytes = self.evicted_count = 0
        self.simulated_flags = set[bool]()
        tables = self._read_label_tables()
        for path in sorted(directory.glob(f"*{META}")):
            if path.stem not in tables and (metadata := read_unmodified_clip(path)):
                self.simulated_flags.add("simulated" in metadata["global"]["hfjax:tags"])
                self.add_finished_clip(path)
        if self._used_bytes > self._max_bytes:
            raise UserError(
                f"{directory} has {self._used_bytes / 1e6:,.1f} MB of unconfirmed clips, over the "
                f"quota of {quota_mb:g} MB; raise `clip_quota_mb`, or delete some"
            )

    def reserve_bytes(self, byte_count: int) -> bool:
        """Make room for `byte_count` more. Return False if the unfinished clips leave none."""
        while self._used_bytes + byte_count > self._max_bytes:
            if not self._finished or byte_count > self._max_bytes:
                return False
            path, size = self._finished.popitem(last=False)
            self._used_bytes -= size
            if self.delete_clip(path):
                self.evicted_count += 1
        self._used_bytes += byte_count
        return True

    def release_bytes(self, byte_count: int) -> None:
        """Return a reservation."""
        self._used_bytes -= byte_count

    def add_finished_clip(self, path: Path) -> None:
        """Count a clip that has no reservation, and let it be evicted."""
        with suppress(OSError):  # It has been moved or deleted.
            self._finished[path] = path.stat().st_size + path.with_suffix(DATA).stat().st_size
            self._used_bytes += self._finished[path]

    def is_untouched(self, path: Path) -> bool:
        """Return whether `path` is hfjax's own clip, which no user has edited or labelled."""
        return read_unmodified_clip(path) is not None and path.stem not in self._read_label_tables()

    def delete_clip(self, path: Path) -> bool:
        """Delete the pair at `path` if it `is_untouched`, and return whether it was."""
        if not self.is_untouched(path):
            return False
        path.with_suffix(DATA).unlink(missing_ok=True)
        path.unlink(missing_ok=True)
        return True

    def _read_label_tables(self) -> str:
        """Return the text of the label tables that may list a clip, in UTF-8 or UTF-16."""
        directory = self._directory.resolve()
        tables = [
            path
            for parent in (directory, *directory.parents)
            for name in ("labels", "Labels", "LABELS")
            for suffix in (".csv", ".tsv", ".CSV", ".TSV")
            if os.access(path := parent / f"{name}{suffix}", os.R_OK)
        ]
        return "".join(path.read_text("latin-1").replace("\0", "") for path in tables)
