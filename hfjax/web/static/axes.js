// The waterfall's scales. `plot` is its rectangle in CSS pixels, with `toX` and `toY`.

import { THEME } from "./colours.js";
import { formatDay, formatNumber, formatTime, hasClock, toDisplayHz } from "./format.js";
import { state } from "./state.js";
import { viewport } from "./viewport.js";

const DAY_S = 86400;
const TIME_STEPS_S = [0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200];

function chooseStep(minStep) {
  const decade = 10 ** Math.floor(Math.log10(minStep));
  return decade * [1, 2, 5, 10].find((multiple) => multiple * decade >= minStep);
}

function listTicks(start, end, step) {
  const first = Math.ceil(Math.min(start, end) / step);
  const length = Math.floor(Math.max(start, end) / step) - first + 1;
  return Array.from({ length }, (_, index) => (first + index) * step);
}

export function drawAxes(context, plot) {
  context.font = "11px system-ui, sans-serif";
  context.textBaseline = "middle";
  context.fillStyle = THEME.muted;
  drawFrequencyAxis(context, plot);
  drawTimeAxis(context, plot);
}

function drawFrequencyAxis(context, plot) {
  const [leftHz, rightHz] = [toDisplayHz(viewport.lowHz), toDisplayHz(viewport.highHz)];
  const stepHz = chooseStep((viewport.spanHz * 76) / plot.width);
  const digitCount = Math.max(0, 3 - Math.floor(Math.log10(stepHz)));
  context.textAlign = "center";
  for (const hz of listTicks(leftHz, rightHz, stepHz)) {
    const x = Math.round(plot.left + (plot.width * (hz - leftHz)) / (rightHz - leftHz));
    const text = formatNumber(hz / 1e3, digitCount);
    const halfWidth = context.measureText(text).width / 2;
    context.fillRect(x, plot.top - 4, 1, 4);
    const isInside = x - halfWidth > plot.left - 6 && x + halfWidth < plot.left + plot.width;
    if (isInside) context.fillText(text, x, plot.top - 12);
  }
  context.textAlign = "right";
  context.fillText("kHz", plot.left - 12, plot.top - 12);
}

function drawTimeAxis(context, plot) {
  const originS = state.status.origin_unix_s ?? 0;
  const minStepS = (viewport.spanS * 42) / plot.height;
  const stepS = TIME_STEPS_S.find((step) => step >= minStepS) ?? DAY_S * chooseStep(Math.max(1, minStepS / DAY_S));
  const startS = hasClock() ? viewport.startS : Math.max(0, viewport.startS);
  context.textAlign = "right";
  for (const tickS of listTicks(startS + originS, viewport.endS + originS, stepS)) {
    const y = Math.round(plot.toY(tickS - originS));
    if (y < plot.top + 4 || y > plot.top + plot.height - 5) continue;
    context.fillRect(plot.left - 4, y, 4, 1);
    context.fillText(formatTick(tickS - originS, stepS, tickS % DAY_S === 0), plot.left - 7, y);
  }
}

function formatTick(axisS, stepS, isMidnight) {
  const text = formatTime(axisS, stepS < 1);
  if (!hasClock()) return text;
  if (stepS >= 60) return isMidnight ? formatDay(axisS) : text.slice(0, 5);
  return stepS < 1 ? text.slice(3) : text;
}
