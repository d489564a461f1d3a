import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hfjax.web.waterfall import DB_PER_CODE, FLOOR_CODE, TileQuery, Waterfall
from hfjax.wideband.events import SpectrumRow

ROW_S = 0.16


def add_rows(waterfall, indices, density, bin_hz=10.0):
    for index in indices:
        start_s, low_hz = index * ROW_S, -len(density) / 2 * bin_hz
        waterfall.add_row(SpectrumRow(start_s, start_s + ROW_S, low_hz, bin_hz, density))


def render_tile(waterfall, **fields):
    defaults = {"low_hz": -1e6, "high_hz": 1e6, "span_s": 10, "width": 1000, "height": 500}
    return waterfall.render_tile(TileQuery(**defaults | fields))


def find_peaks_hz(tile):
    return tile.low_hz + (np.flatnonzero(tile.codes[-1] > FLOOR_CODE) + 0.5) * tile.column_hz


def test_zoom_into_2_mhz_band_separates_tones_100_hz_apart():
    density, waterfall = np.full(320_000, 1e-12, np.float32), Waterfall(1 << 20, 100, False)
    density[[160_000 + 48_000, 160_000 + 48_016]] = 1e-9
    add_rows(waterfall, range(4), density, bin_hz=6.25)

    overview, zoomed = render_tile(waterfall), render_tile(waterfall, low_hz=299e3, high_hz=301e3)

    assert overview.codes.shape == (4, 1000)
    assert find_peaks_hz(overview) == pytest.approx([300e3], abs=overview.column_hz)
    assert find_peaks_hz(zoomed) == pytest.approx([300e3, 300.1e3], abs=zoomed.column_hz / 2)
    for tile in overview, zoomed:
        assert (tile.codes.max() - FLOOR_CODE) * DB_PER_CODE == 30


def test_tile_continues_rows_that_browser_has():
    waterfall, rng = Waterfall(1 << 20, 1000, False), np.random.default_rng(0)
    for index in range(100):
        add_rows(waterfall, [index], rng.exponential(size=64).astype(np.float32))
        if index == 94:
            first = render_tile(waterfall)
    cached = {"layout": first.layout, "end_row": first.end_row}
    cached["first_row"] = first.end_row - len(first.codes)

    update, expected = render_tile(waterfall, **cached), render_tile(waterfall)

    assert update.is_appended and len(update.codes) == 5
    np.testing.assert_array_equal(np.vstack([first.codes[5:], update.codes]), expected.codes)
    assert not render_tile(waterfall, **cached, high_hz=0).is_appended
    assert not render_tile(waterfall, **cached, span_s=14).is_appended


def test_gap_is_empty_and_hides_rows_that_it_replaces():
    waterfall = Waterfall(1 << 20, 20, False)
    add_rows(waterfall, [*range(30), 35], np.ones(8, np.float32))
    codes = render_tile(waterfall, span_s=8 * ROW_S - 1e-6).codes[:, 0]
    assert codes.tolist() == [FLOOR_CODE] * 2 + [0] * 5 + [FLOOR_CODE]


def test_old_burst_survives_at_coarser_level_in_constant_memory():
    waterfall, noise = Waterfall(1 << 16, 1000, True), np.ones(256, np.float32)
    burst = noise.copy()
    burst[200] = 1e4
    add_rows(waterfall, range(100), noise)
    add_rows(waterfall, [100], burst)
    tracemalloc.start()
    add_rows(waterfall, range(101, 2000), noise)
    growth = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()

    tile = render_tile(waterfall, end_s=30, span_s=30)
    row, column = np.unravel_index(tile.codes.argmax(), tile.codes.shape)
    assert growth < 256 * 100
    assert tile.row_s > ROW_S and column == 200
    assert tile.end_row - len(tile.codes) + row == 100 * ROW_S // tile.row_s


@pytest.mark.filterwarnings("error")
def test_silence_and_overflow_leave_later_rows_readable():
    waterfall = Waterfall(1 << 20, 100, False)
    for index, value in enumerate([0, np.nan, np.inf, 1e35, 1e-9]):
        add_rows(waterfall, [index], np.full(8, value, np.float32))
    assert render_tile(waterfall).codes[-1].tolist() == [FLOOR_CODE] * 8


@pytest.fixture(scope="module")
def long_waterfall():
    waterfall = Waterfall(1 << 16, 1000, False)
    add_rows(waterfall, range(1500), np.ones(100, np.float32))
    return waterfall


@given(
    low_hz=st.floats(-1e308, 1e308),
    high_hz=st.floats(-2000, 2000),
    span_s=st.floats(1e-3, 1e10) | st.floats(1, 500),
    end_s=st.none() | st.floats(-100, 500),
    width=st.integers(1, 200),
    height=st.integers(1, 200),
)
def test_tile_never_exceeds_requested_size(
    long_waterfall, width, height, low_hz, high_hz, span_s, end_s
):
    view = {"low_hz": low_hz, "high_hz": high_hz, "span_s": span_s, "end_s": end_s}
    row_count, column_count = render_tile(
        long_waterfall, width=width, height=height, **view
    ).codes.shape
    assert row_count <= height + 2 and 1 <= column_count <= width
