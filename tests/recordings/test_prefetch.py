import itertools
import threading

import pytest

from hfjax.recordings.blocks import prefetch_blocks


@pytest.mark.parametrize("depth", [1, 4])
def test_prefetch_yields_items_in_order_before_raising(depth):
    def generate_items():
        yield from range(6)
        raise OSError("read failed")

    items = prefetch_blocks(generate_items(), depth)
    assert list(itertools.islice(items, 6)) == list(range(6))
    with pytest.raises(OSError, match="read failed"):
        next(items)


def test_prefetch_reads_ahead_by_depth_and_no_further():
    counter, is_filled = itertools.count(), threading.Event()

    def generate_items():
        for index in counter:
            if index == 4:
                is_filled.set()
            yield index

    items = prefetch_blocks(generate_items(), depth=4)
    assert next(items) == 0
    assert is_filled.wait(timeout=30)
    items.close()
    assert next(counter) == 5
