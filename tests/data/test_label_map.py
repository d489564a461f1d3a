"""Matching labels to a model's classes."""

import pytest

import hfjax
from hfjax.data.label_map import LabelMap, select_training_classes

BW0, BW1, BW2 = (f"ale3g-bw{index}" for index in range(3))
PANORADIO_LABELS = (
    "morse", "psk31", "psk63", "qpsk31", "rtty45_170", "rtty50_170", "rtty100_850", "olivia8_250",
    "olivia16_500", "olivia16_1000", "olivia32_1000", "dominoex11", "mt63_1000", "navtex", "fax",
    "usb", "lsb", "am",
)  # fmt: skip


@pytest.mark.parametrize(
    ("labels", "synthetic", "inherited", "expected"),
    [
        (["ALE3G", "cat"], [], [BW0, "tone", BW1], [BW0, BW1, "cat"]),
        (["cat", "ale3g"], ["tone", BW0], [], ["tone", BW0, "cat"]),
        ([BW2], [BW0, BW1], [], [BW0, BW1, BW2]),
        ([BW2, "cat"], ["ale3g"], [], ["ale3g", "cat"]),
        ([BW2, "ale3g", "cat"], [], [], ["ale3g", "cat"]),
        (["morse", "cat"], ["cw"], [], ["cw", "cat"]),
        (["morse", "cat"], [], ["morse"], ["morse", "cat"]),
    ],
)
def test_select_training_classes_keeps_classes_with_windows(labels, synthetic, inherited, expected):
    label_map = select_training_classes(labels, synthetic, inherited)
    assert list(label_map.names) == expected and None not in map(label_map.find_label, labels)


def test_published_panoradio_labels_match_preset_classes():
    classes = hfjax.load_config("panoradio").data.task.classes
    assert list(map(LabelMap(classes).find_label, PANORADIO_LABELS)) == list(range(18))
    assert list(map(LabelMap(PANORADIO_LABELS).find_label, classes)) == list(range(18))
