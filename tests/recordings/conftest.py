import pytest

from hfjax.recordings import pcm


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """Small files then span several reads, which end inside a frame."""
    monkeypatch.setattr(pcm, "CHUNK_BYTES", 4001)
