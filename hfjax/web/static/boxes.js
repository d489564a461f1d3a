// The labelled boxes around signals.

import { fetchJson } from "./api.js";
import { THEME, getProtocolColour } from "./colours.js";
import { state } from "./state.js";
import { viewport } from "./viewport.js";

const FIELDS = ["signal_id", "start_s", "end_s", "is_active", "axis_hz", "bandwidth_hz", "protocol"];
const CELL_COUNT = 64;
const PADDING = 3;
const LABEL_HEIGHT = 16;
const MAX_LABEL_COUNT = 80;
const MAX_LABEL_ROW_COUNT = 6;
const MAX_LABEL_LENGTH = 24;

const overlaps = (a, b) =>
  a.x < b.x + b.width + 2 && b.x < a.x + a.width + 2 && a.y < b.y + b.height + 1 && b.y < a.y + a.height + 1;

const measureDistance = ({ x, y, width, height }, pointX, pointY) =>
  Math.hypot(Math.max(x - pointX, 0, pointX - x - width), Math.max(y - pointY, 0, pointY - y - height));

export class BoxLayer {
  /** The server merges very many signals into fewer boxes. */
  isMerged = false;
  #signals = [];
  #boxes = [];
  #labels = [];

  async fetchSignals() {
    const cell = { cell_s: viewport.spanS / CELL_COUNT, cell_hz: viewport.spanHz / CELL_COUNT };
    const { boxes, is_merged } = await fetchJson("boxes", { ...state.filter, ...viewport.range, ...cell });
    this.#signals = boxes.map((values) => Object.fromEntries(FIELDS.map((name, index) => [name, values[index]])));
    this.isMerged = is_merged;
  }

  /** Returns the signal whose label is at a point, or else the smallest box within `radius`. */
  findSignal(x, y, radius) {
    const label = this.#labels.find((rectangle) => !measureDistance(rectangle, x, y));
    const getCost = (box) => 1e6 * measureDistance(box, x, y) + box.width * box.height;
    const nearby = this.#boxes.filter((box) => measureDistance(box, x, y) <= radius);
    return (label ?? nearby.sort((a, b) => getCost(a) - getCost(b))[0])?.signal ?? null;
  }

  /** Returns the signal in view that is `step` boxes to the right of the selected one. */
  findNeighbour(step) {
    const signals = this.#boxes.map((box) => box.signal).sort((a, b) => a.axis_hz - b.axis_hz || a.signal_id - b.signal_id);
    const index = signals.findIndex((signal) => signal.signal_id === state.selected?.signal_id);
    return signals.at((index < 0 && step < 0 ? step : index + step) % signals.length) ?? null;
  }

  draw(context, plot) {
    const { selected } = state;
    const others = this.#signals.filter((signal) => signal.signal_id !== selected?.signal_id);
    const area = { x: plot.left, y: plot.top, width: plot.width, height: plot.height };
    this.#boxes = (selected ? [selected, ...others] : others)
      .map((signal) => locateBox(signal, plot))
      .filter((box) => overlaps(box, area));
    for (const box of this.#boxes) drawBox(context, box);
    context.font = "600 11px system-ui, sans-serif";
    context.textAlign = "left";
    context.textBaseline = "middle";
    this.#labels = [];
    for (const box of this.#boxes) {
      // Among very many boxes, one label for each protocol serves as a legend.
      const isRepeated = this.isMerged && this.#labels.some((label) => label.signal.protocol === box.signal.protocol);
      if (this.#labels.length < MAX_LABEL_COUNT && !isRepeated) this.#addLabel(context, box, plot);
    }
    for (const label of this.#labels) drawLabel(context, label);
  }

  /** Labels a box at its top, or lower down where another label is there. */
  #addLabel(context, box, plot) {
    const text = box.signal.protocol.slice(0, MAX_LABEL_LENGTH);
    const width = Math.ceil(context.measureText(text).width) + 10;
    // Beside a narrow box, so that the label does not cover the signal.
    const isBeside = box.width < width + 8;
    let x = isBeside ? box.x + box.width : Math.max(box.x, plot.left);
    const isOnLeft = x + width > plot.left + plot.width;
    if (isOnLeft) x = Math.min(box.x, plot.left + plot.width) - width;
    for (let row = 0; row < MAX_LABEL_ROW_COUNT; row++) {
      const y = Math.max(box.y, plot.top + 2) + row * (LABEL_HEIGHT + 2);
      if (y > box.y + box.height || y + LABEL_HEIGHT > plot.top + plot.height) return;
      const label = { signal: box.signal, text, isOnLeft, x, y, width, height: LABEL_HEIGHT };
      if (!this.#labels.some((other) => overlaps(label, other))) return void this.#labels.push(label);
    }
  }
}

function locateBox(signal, plot) {
  // Clamped, since rasterising a path that is millions of pixels long is slow.
  const toX = (hz) => Math.round(Math.max(-9, Math.min(plot.left + plot.width + 9, plot.toX(hz))));
  const toY = (timeS) => Math.round(Math.max(-9, Math.min(plot.top + plot.height + 9, plot.toY(timeS))));
  const padding = state.status.has_waterfall ? PADDING : 1;
  const x = toX(signal.axis_hz - signal.bandwidth_hz / 2) - padding;
  const y = toY(signal.is_active ? viewport.latestS : signal.end_s) - 1;
  const width = toX(signal.axis_hz + signal.bandwidth_hz / 2) + padding - x;
  return { signal, x, y, width, height: toY(signal.start_s) + 1 - y };
}

function drawBox(context, { signal, x, y, width, height }) {
  const isSelected = signal === state.selected;
  context.strokeStyle = context.fillStyle = getProtocolColour(signal.protocol);
  if (isSelected || !state.status.has_waterfall) {
    context.globalAlpha = state.status.has_waterfall ? 0.1 : 0.35;
    context.fillRect(x, y, width, height);
  }
  // Many thin boxes would otherwise hide the signals between them.
  const isThin = state.status.has_waterfall && width < 2 * PADDING + 3;
  context.globalAlpha = isSelected ? 1 : isThin ? 0.4 : 0.7;
  context.lineWidth = isSelected ? 2 : 1;
  const inset = isSelected ? 0 : 0.5;
  context.strokeRect(x + inset, y + inset, width - 2 * inset, height - 2 * inset);
  context.globalAlpha = 1;
}

function drawLabel(context, { signal, text, isOnLeft, x, y, width, height }) {
  const colours = [THEME.background, getProtocolColour(signal.protocol)];
  const [background, foreground] = signal === state.selected ? colours.reverse() : colours;
  context.fillStyle = background;
  context.globalAlpha = signal === state.selected ? 1 : 0.85;
  context.fillRect(x, y, width, height);
  context.globalAlpha = 1;
  context.fillStyle = getProtocolColour(signal.protocol);
  // A bar marks the edge that touches the label's box.
  context.fillRect(isOnLeft ? x + width - 1 : x - 1, y, 2, height);
  context.fillStyle = foreground;
  context.fillText(text, x + 5, y + height / 2 + 0.5);
}
