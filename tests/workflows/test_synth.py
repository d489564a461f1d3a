"""Complete transmissions, and the gallery of them."""

import errno
import importlib
from pathlib import Path

import numpy as np
import pytest

import hfjax
from hfjax.core.files import lock_output_file


@pytest.mark.parametrize(
    "overrides",
    [
        "data.channel.tuning.error_hz=100",
        ["data.channel.tuning.error_hz=100"],
        {"data.channel.tuning.error_hz": 100},
        {"data": {"channel": {"tuning": {"error_hz": 100}}}},
    ],
)
def test_transmission_accepts_every_form_of_override(overrides):
    samples = hfjax.transmission("tone", seconds=1, overrides=overrides)
    assert abs(np.fft.rfft(samples)).argmax() == 1800 + 100


def test_transmission_rejects_nested_override_outside_channel():
    with pytest.raises(hfjax.UserError, match=r"data\.rate_hz has no effect"):
        hfjax.transmission("tone", overrides={"data": {"rate_hz": 9600}})


@pytest.fixture
def gallery_module(monkeypatch):
    module = importlib.import_module("hfjax.workflows.gallery")
    monkeypatch.setattr(module, "list_hf_modes", lambda: ["tone", "psk8"])
    return module


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_gallery_writes_images_and_page(gallery_module, tmp_path):
    page = hfjax.gallery(tmp_path)
    files = read_files(tmp_path)
    assert set(files) == {"README.md", "tone.webp", "psk8.webp"}
    assert b"WEBP" in files["tone.webp"][:12] and "(psk8.webp)" in page.read_text()
    with pytest.raises(hfjax.UserError, match="already exists"):
        hfjax.gallery(tmp_path)


def test_gallery_draws_only_named_modes(tmp_path, monkeypatch):
    monkeypatch.setattr(
        importlib.import_module("hfjax.workflows.gallery"), "_render_image", str.encode
    )
    hfjax.gallery(tmp_path, modes=["FT8", "jt65"])
    assert {path.stem for path in tmp_path.glob("*.webp")} == {"ft8", "jt65a", "jt65b", "jt65c"}
    with pytest.raises(hfjax.UserError, match="did you mean 'navtex'"):
        hfjax.gallery(tmp_path, modes="navtx")
    with pytest.raises(hfjax.UserError, match="is a mode or protocol"):
        hfjax.gallery("ft8")


def test_gallery_rejects_locked_directory_before_rendering(gallery_module, monkeypatch, tmp_path):
    monkeypatch.delattr(gallery_module, "_render_image")
    with (
        lock_output_file(tmp_path / "README.md", overwrite=True),
        pytest.raises(hfjax.UserError, match="another hfjax job"),
    ):
        hfjax.gallery(tmp_path, overwrite=True)


def test_gallery_replaces_nothing_when_disk_fills(gallery_module, monkeypatch, tmp_path):
    monkeypatch.setattr(gallery_module, "_render_image", str.encode)
    expected = dict.fromkeys(("README.md", "tone.webp", "psk8.webp"), b"old")
    for name, content in expected.items():
        (tmp_path / name).write_bytes(content)
    write_bytes = Path.write_bytes

    def fail_on_last_image(path, content):
        if content == b"psk8":
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", fail_on_last_image)
    with pytest.raises(OSError, match="No space"):
        hfjax.gallery(tmp_path, overwrite=True)
    assert read_files(tmp_path) == expected
