"""The page in headless Chromium."""

import csv
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from hfjax.web.server import serve_monitor
from hfjax.wideband.baseband import Baseband

MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
# The separate bright runs across the waterfall, below its labels and boxes.
COUNT_TRACES = """() => {
  const canvas = document.getElementById("waterfall");
  const y = Math.round(canvas.height * 0.55);
  const { data } = canvas.getContext("2d").getImageData(70, y, canvas.width - 70, 1);
  const isBright = (x) => data[4 * x + 1] > 150 && data[4 * x + 2] > 190;
  const columns = [...Array(data.length / 4).keys()];
  return columns.filter((x) => isBright(x) && !isBright(x - 1)).length;
}"""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if executable is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-gpu"])


@pytest.fixture
def open_page(browser):
    errors, contexts = [], []

    def open_page(url, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(url)
        expect(page.locator("#signals thead th")).to_have_count(10)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert [
        error for error in errors if not re.search("Failed to (load|fetch)|Canvas2D", error)
    ] == []


@pytest.fixture
def busy_monitor(monitor, create_record):
    addresses = {"to": [MARKUP], "from": ["HQ1"]}
    monitor.publish_rows(63, tones_hz=[500, 750])
    monitor.publish_event("end", 1, create_record("rtty", -5e5, 1, 4, baud=45.45, snr_db=21))
    monitor.publish_event("start", 2, create_record("ale2g", 5e5, 2, 20, addresses=addresses))
    monitor.publish_event("end", 3, create_record(MARKUP, 8e5, 3, 5, snr_db=2))
    monitor.basebands[2] = Baseband(np.ones(32000, np.complex64), 3200.0, 2.0, 5e5, 2000.0)
    return monitor


def locate_column(page, key="protocol"):
    return page.locator(f"#signals td[data-column={key}]")


def wait_for_trace_count(page, count):
    for _ in range(600):
        if page.evaluate(COUNT_TRACES) == count:
            return
        page.wait_for_timeout(50)
    assert page.evaluate(COUNT_TRACES) == count


def test_table_details_and_export(busy_monitor, server, open_page, create_record):
    page = open_page(server.url)
    expect(page.locator("#simulated")).to_be_visible()
    expect(locate_column(page)).to_have_text([MARKUP, "ale2g", "rtty"])
    page.get_by_role("button", name="SNR").click()
    expect(locate_column(page)).to_have_text(["rtty", "ale2g", MARKUP])

    page.locator("#signals").press("ArrowDown")
    expect(page.locator("#measurements")).to_contain_text("45.45 Bd")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#details-frequency")).to_have_text("7,500.000 kHz")
    expect(page.locator("#measurements")).to_contain_text(MARKUP)
    expect(page.locator("#candidates li")).to_have_text(["ale2g90%", "fsk7%"])
    expect(page.locator("#description")).to_contain_text("automatic link establishment")
    page.keyboard.press("Space")
    expect(page.locator("#audio")).to_have_js_property("duration", 10)
    assert page.locator("img").count() == 1

    page.keyboard.press("/")
    page.keyboard.type("hq1")
    expect(page.locator("#signal-count")).to_have_text("1 of 3")
    with page.expect_download() as download:
        page.locator("#export").click()
    with download.value.path().open(newline="") as file:
        assert [row["to"] for row in csv.DictReader(file)] == [MARKUP]

    page.locator("#filter-text").clear()
    page.locator("#occupancy-tab").click()
    expect(page.locator("#occupancy thead th")).to_have_text(["UTC", "8 Jan 20:00"])
    expect(page.locator("#occupancy tbody tr")).to_have_text(
        ["ale2g90%", "rtty15%", f"{MARKUP}10%"]
    )
    page.get_by_role("button", name="15%").click()
    expect(locate_column(page)).to_have_text(["rtty"])

    page.locator("#filter-protocol").select_option("")
    page.locator("#filter-view").uncheck()
    for signal_id in range(4, 5001):
        busy_monitor.publish_event("end", signal_id, create_record("ft8", snr_db=5))
    expect(page.locator("#signal-count")).to_have_text("5,000")
    page.locator("#signals").press("End")
    expect(page.locator("#details-protocol")).to_have_text(MARKUP)
    expect(locate_column(page).last).to_have_text(MARKUP)
    assert locate_column(page).count() < 20


def test_waterfall_zoom_pan_and_selection(busy_monitor, server, open_page):
    page = open_page(server.url)
    canvas, span = page.locator("#waterfall"), page.locator("#frequency-span")
    wait_for_trace_count(page, 1)
    box = canvas.bounding_box()
    left, width = box["x"] + 60, box["width"] - 60
    y = box["y"] + box["height"] / 2
    page.mouse.click(left + 0.75 * width, y)
    expect(page.locator("#details-protocol")).to_have_text("ale2g")
    page.keyboard.press("p")
    expect(page.locator("#details-protocol")).to_have_text("rtty")

    for _ in range(8):
        page.keyboard.press("+")
    expect(span).to_have_text("7.81 kHz")
    wait_for_trace_count(page, 2)
    page.mouse.down()
    page.mouse.move(left + 0.1 * width, y + 5, steps=20)
    page.mouse.up()
    wait_for_trace_count(page, 0)
    expect(page.locator("#follow")).to_have_attribute("aria-pressed", "true")
    page.keyboard.press("ArrowLeft")
    wait_for_trace_count(page, 2)

    page.keyboard.press("0")
    page.mouse.wheel(0, -231)
    expect(span).to_have_text("1 MHz")
    page.keyboard.press("]")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#time-span")).to_have_text("15 s")
    expect(page.locator("#follow")).to_have_attribute("aria-pressed", "false")


def test_phone_layout_pinch_and_reconnection(busy_monitor, open_page, create_record):
    with serve_monitor(busy_monitor, port=0, token="0123456789abcdef") as server:
        page = open_page(server.url, **PHONE)
        assert "token" not in page.url
        locate_column(page).filter(has_text="rtty").tap()
        expect(page.locator("#play")).to_be_in_viewport(ratio=1)
        expect(page.locator("#follow")).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        devtools = page.context.new_cdp_session(page)
        for kind, positions in [("Start", [150, 210]), ("Move", [150, 270]), ("End", [])]:
            points = [{"x": x, "y": 250} for x in positions]
            devtools.send(
                "Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points}
            )
        expect(page.locator("#frequency-span")).to_have_text("1 MHz")

        busy_monitor.set_status(state="stopped", counts={"heard": 5, "overflows": 2})
        expect(page.locator("#alert")).to_have_text(
            "The source stopped at 2027-01-08 20:00:20 UTC."
        )
        expect(page.locator("#counts")).to_have_text("overflows: 2")
    expect(page.locator("#alert")).to_contain_text("reconnects by itself")

    busy_monitor.set_status(state="running")
    busy_monitor.publish_event("start", 4, create_record("cw"))
    port = int(re.search(r":(\d+)/", server.url)[1])
    with serve_monitor(busy_monitor, port=port, token="0123456789abcdef"):
        expect(page.locator("#state")).to_have_text("Live")
        expect(page.locator("#signal-count")).to_have_text("4")
