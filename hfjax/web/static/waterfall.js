// The waterfall: it is redrawn only when its data or its viewport changes.

import { Poller } from "./api.js";
import { drawAxes } from "./axes.js";
import { BoxLayer } from "./boxes.js";
import { THEME } from "./colours.js";
import { clamp, getElement, setText } from "./dom.js";
import { formatDuration, formatKilohertz, formatTime, formatWidth, toDisplayHz } from "./format.js";
import { attachGestures } from "./gestures.js";
import { bindKeys, isOutsideControls, isOutsideFields } from "./keyboard.js";
import { addListener, selectSignal, state } from "./state.js";
import { Tile } from "./tile.js";
import { viewport } from "./viewport.js";

const TIME_AXIS_WIDTH = 60;
const FREQUENCY_AXIS_HEIGHT = 22;
const LIVE_SPECTRUM_ROW_COUNT = 12;

const canvas = getElement("waterfall");
const context = canvas.getContext("2d", { alpha: false });
const tile = new Tile();
const boxLayer = new BoxLayer();
let size = { width: 0, height: 0 };
let isDrawRequested = false;
let drawTimer;

const getPixelRatio = () => Math.min(2, devicePixelRatio);
const isScrolling = () => state.status.has_waterfall && state.status.state === "running" && viewport.isFollowing;

function getPlot() {
  const spectrumHeight = state.status.has_waterfall ? clamp(Math.round(size.height / 9), 0, 56) : 0;
  const [left, top] = [TIME_AXIS_WIDTH, spectrumHeight + FREQUENCY_AXIS_HEIGHT];
  const [width, height] = [Math.max(1, size.width - left), Math.max(1, size.height - top)];
  const { lowHz, spanHz, endS, spanS } = viewport;
  const toX = (hz) => left + (width * (hz - lowHz)) / spanHz;
  const toY = (timeS) => top + (height * (endS - timeS)) / spanS;
  return { left, top, width, height, spectrumHeight, toX, toY };
}

function requestDraw() {
  if (!isDrawRequested) requestAnimationFrame(drawChart);
  isDrawRequested = true;
}

function drawChart() {
  isDrawRequested = false;
  clearTimeout(drawTimer);
  const [plot, ratio] = [getPlot(), getPixelRatio()];
  const [width, height] = [Math.round(size.width * ratio), Math.round(size.height * ratio)];
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  context.setTransform(ratio, 0, 0, ratio, 0, 0);
  context.fillStyle = THEME.panel;
  context.fillRect(0, 0, size.width, size.height);
  drawAxes(context, plot);
  if (tile.rowCount) drawClipped(plot.left, 0, plot.width, plot.spectrumHeight, () => drawSpectrum(plot));
  drawClipped(plot.left, plot.top, plot.width, plot.height, () => {
    context.fillStyle = THEME.background;
    context.fillRect(plot.left, plot.top, plot.width, plot.height);
    if (tile.rowCount) drawTile(plot);
    boxLayer.draw(context, plot);
    if (boxLayer.isMerged) drawCaption(plot, "Zoom in to see every signal");
  });
  setText(getElement("frequency-span"), formatWidth(viewport.spanHz));
  setText(getElement("time-span"), formatDuration(viewport.spanS));
}

function drawClipped(x, y, width, height, draw) {
  context.save();
  context.beginPath();
  context.rect(x, y, width, height);
  context.clip();
  draw();
  context.restore();
}

/** During a gesture this scales the previous tile, until the next arrives. */
function drawTile(plot) {
  const { low_hz, column_hz, column_count, row_s, end_row } = tile.header;
  const [x, y] = [plot.toX(low_hz), plot.toY(end_row * row_s)];
  const width = plot.toX(low_hz + column_hz * column_count) - x;
  const height = plot.toY((end_row - tile.rowCount) * row_s) - y;
  context.drawImage(tile.canvas, 0, 0, column_count, tile.rowCount, x, y, width, height);
}

function drawSpectrum(plot) {
  const codes = tile.computeSpectrum(isScrolling() ? LIVE_SPECTRUM_ROW_COUNT : Infinity);
  const { low_hz, column_hz } = tile.header;
  const { black, white } = tile.levels;
  const range = Math.max(white, ...codes) - black + 8;
  context.fillStyle = "#2f86a8";
  // Columns are much cheaper to rasterise than one antialiased path.
  codes.forEach((code, column) => {
    const x = Math.round(plot.toX(low_hz + column * column_hz));
    const nextX = Math.round(plot.toX(low_hz + (column + 1) * column_hz));
    const height = Math.round((plot.spectrumHeight - 4) * clamp((code - black + 8) / range, 0, 1));
    context.fillRect(x, plot.spectrumHeight - height, Math.max(1, nextX - x), height);
  });
}

function drawCaption(plot, text) {
  const [width, bottom] = [context.measureText(text).width + 16, plot.top + plot.height];
  context.fillStyle = THEME.panel;
  context.fillRect(plot.left, bottom - 22, width, 22);
  context.fillStyle = THEME.text;
  context.fillText(text, plot.left + 8, bottom - 10);
}

function getTileQuery() {
  const plot = getPlot();
  return {
    low_hz: viewport.lowHz,
    high_hz: viewport.highHz,
    span_s: viewport.spanS,
    end_s: viewport.isFollowing ? null : viewport.endS,
    width: Math.min(2048, Math.round(plot.width * getPixelRatio())),
    height: Math.min(1024, Math.round(plot.height)),
  };
}

function getTileKey() {
  if (!state.status.has_waterfall || !size.width) return null;
  return [getTileQuery(), state.status.state, isScrolling() ? performance.now() : state.status.end_s];
}

async function updateTile() {
  const hasChanged = await tile.fetchRows(getTileQuery());
  if (tile.header && state.status.state === "running") viewport.latestS = tile.header.latest_s;
  if (hasChanged) requestDraw();
}

async function updateBoxes() {
  await boxLayer.fetchSignals();
  // A scrolling waterfall's next rows usually come first, which saves a redraw.
  clearTimeout(drawTimer);
  drawTimer = setTimeout(requestDraw, isScrolling() ? 450 : 0);
}

function showReadout({ offsetX: x, offsetY: y, pointerType }) {
  const plot = getPlot();
  if (pointerType === "touch" || x < plot.left || y < plot.top) return;
  const hz = toDisplayHz(viewport.lowHz + (viewport.spanHz * (x - plot.left)) / plot.width);
  const timeS = viewport.endS - (viewport.spanS * (y - plot.top)) / plot.height;
  const signal = boxLayer.findSignal(x, y, 5);
  const parts = [signal?.protocol, formatKilohertz(hz), formatTime(timeS, true)];
  setText(getElement("readout"), parts.filter(Boolean).join(" · "));
  canvas.style.cursor = signal ? "pointer" : "";
}

function bindControls() {
  const actions = {
    "frequency-in": () => viewport.zoomFrequency(1 / 2),
    "frequency-out": () => viewport.zoomFrequency(2),
    "time-in": () => viewport.zoomTime(1 / 2),
    "time-out": () => viewport.zoomTime(2),
    reset: () => viewport.resetRanges(),
    follow: () => viewport.toggleFollowing(),
  };
  for (const [id, action] of Object.entries(actions)) getElement(id).addEventListener("click", action);
  bindKeys(document, {
    "+": actions["frequency-in"],
    "=": actions["frequency-in"],
    "-": actions["frequency-out"],
    "]": actions["time-in"],
    "[": actions["time-out"],
    0: actions.reset,
    f: actions.follow,
    n: () => selectSignal(boxLayer.findNeighbour(1)),
    p: () => selectSignal(boxLayer.findNeighbour(-1)),
  }, isOutsideFields);
  bindKeys(document, {
    ArrowLeft: () => viewport.panBy(-0.2, 0),
    ArrowRight: () => viewport.panBy(0.2, 0),
    ArrowUp: () => viewport.panBy(0, 0.2),
    ArrowDown: () => viewport.panBy(0, -0.2),
  }, isOutsideControls);
  attachGestures(canvas, getPlot, ({ x, y }, radius) => selectSignal(boxLayer.findSignal(x, y, radius)));
  canvas.addEventListener("pointermove", showReadout);
  canvas.addEventListener("pointerleave", () => setText(getElement("readout"), ""));
  getElement("brightness").addEventListener("input", (event) => {
    tile.setBrightness(event.target.valueAsNumber);
    requestDraw();
  });
}

export function startWaterfall() {
  const getBoxKey = () => [state.filter, viewport.range, state.status.revision];
  const tilePoller = new Poller(updateTile, { getKey: getTileKey, intervalMs: 200, idleRatio: 3 });
  const boxPoller = new Poller(updateBoxes, { getKey: getBoxKey, idleRatio: 5 });
  new ResizeObserver(([{ contentRect }]) => {
    size = contentRect;
    tilePoller.refresh();
    requestDraw();
  }).observe(canvas);
  addListener(["view"], () => {
    getElement("follow").ariaPressed = viewport.isFollowing;
    tilePoller.refresh();
  });
  addListener(["view", "filter"], () => boxPoller.refresh());
  addListener(["view", "selection"], requestDraw);
  getElement("brightness-label").hidden = !state.status.has_waterfall;
  bindControls();
}
