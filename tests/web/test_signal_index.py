import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hfjax.web.occupancy import compute_occupancy, measure_coverage
from hfjax.web.signal_index import BoxQuery, IndexedSignal, SignalFilter, SignalIndex, TableQuery


@pytest.fixture
def index(create_record):
    records = [
        create_record("rtty", 1000, 0, 1800, baud=45.45, snr_db=np.float32(3), mode="rtty-45-170"),
        create_record("rtty", 9000, 900, 4500, baud=50.0, snr_db=20),
        create_record("ale2g", 5000, 10, 20, addresses={"to": ["HQ1"], "from": ["100%"]}),
        create_record("cw", -3000, 5000, 5100),
    ]
    index = SignalIndex(max_count=4)
    index.update_signals(
        IndexedSignal.from_stream(signal_id, record, record.protocol == "cw")
        for signal_id, record in enumerate(records, 1)
    )
    yield index
    index.close()


def list_ids(index, **fields):
    return [signal.signal_id for signal in index.query_table(TableQuery(**fields))[1]]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, [1, 3, 2, 4]),
        ({"sort": "freq_hz", "is_descending": True}, [2, 3, 1, 4]),
        ({"sort": "duration_s"}, [3, 4, 1, 2]),
        ({"sort": "baud"}, [1, 2, 3, 4]),
        ({"offset": 1, "limit": 2}, [3, 2]),
        ({"text": " hq1  ALE"}, [3]),
        ({"text": "%"}, [3]),
        ({"text": "' OR 1 --"}, []),
        ({"protocol": "rtty", "min_snr_db": 4}, [2]),
        ({"is_active": True}, [4]),
        ({"low_hz": 1100, "high_hz": 4900}, [1, 3]),
        ({"start_s": 15, "end_s": 899}, [1, 3]),
        ({"start_s": 6000}, [4]),
    ],
)
def test_query_table_sorts_and_filters(index, fields, expected):
    assert list_ids(index, **fields) == expected


def test_update_replaces_signal_and_limit_drops_earliest(index, create_record):
    index.update_signals([IndexedSignal.from_stream(4, create_record("psk"), False)])
    assert (index.signal_count, index.active_ids) == (4, set())
    assert index.count_protocols() == [("rtty", 2), ("ale2g", 1), ("psk", 1)]

    index.update_signals([IndexedSignal.from_stream(5, create_record(start_s=-1), True)])
    assert sorted(list_ids(index)) == [2, 3, 4, 5]
    assert (index.signal_count, index.dropped_count, index.active_ids) == (4, 1, {5})


def test_occupancy_counts_simultaneous_signals_once_in_utc_hours(index):
    occupancy = compute_occupancy(index, SignalFilter(), [(0, 5400)], origin_unix_s=7200 + 600)
    assert occupancy["hours_s"].tolist() == [-600, 3000]
    assert occupancy["observed_s"].tolist() == [3000, 2400]
    assert [
        (row["protocol"], row["airtime_s"].tolist(), row["counts"].tolist())
        for row in occupancy["rows"]
    ] == [("rtty", [3000, 1500], [2, 1]), ("cw", [0, 100], [0, 1]), ("ale2g", [10, 0], [1, 0])]


@given(st.lists(st.tuples(st.integers(0, 179), st.integers(1, 90)), max_size=12))
def test_coverage_matches_count_of_minutes(spans_min):
    is_on = np.zeros((len(spans_min), 300), bool)
    for row, (start, duration) in zip(is_on, spans_min, strict=True):
        row[start : start + duration] = True
    spans = [(60 * start, 60 * (start + duration)) for start, duration in spans_min]

    seconds, counts = measure_coverage(spans, 3600.0 * np.arange(5))

    by_hour = is_on.reshape(len(spans), 5, 60)
    np.testing.assert_allclose(seconds, 60 * by_hour.any(0).sum(1))
    np.testing.assert_array_equal(counts, by_hour.any(2).sum(0))


def test_boxes_are_merged_only_past_limit(index, monkeypatch):
    query = BoxQuery(cell_s=1000, cell_hz=10_000)
    boxes, is_merged = index.query_boxes(query)
    assert ([box[0] for box in boxes], is_merged) == ([4, 2, 1, 3], False)

    monkeypatch.setattr("hfjax.web.signal_index.MAX_BOX_COUNT", 2)
    expected = [(4, 5000, 5100, True, -3000, 250, "cw"), (1, 0, 4500, False, 5000, 8250, "rtty")]
    assert index.query_boxes(query) == (expected, True)
