// Quantities as text. A missing value is an empty string.

import { state } from "./state.js";

const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const numberFormats = new Map();
const padNumber = (value) => String(value).padStart(2, "0");

export function formatNumber(value, digitCount = 0) {
  if (!numberFormats.has(digitCount)) {
    const digits = { minimumFractionDigits: digitCount, maximumFractionDigits: digitCount };
    numberFormats.set(digitCount, new Intl.NumberFormat("en-GB", { ...digits, signDisplay: "negative" }));
  }
  return numberFormats.get(digitCount).format(value).replace("-", "−");
}

export function formatQuantity(value, unit, significantDigits = 3) {
  if (value == null) return "";
  return `${String(Number(value.toPrecision(significantDigits))).replace("-", "−")} ${unit}`.trim();
}

export const formatDecibels = (db) => (db == null ? "" : `${formatNumber(db)} dB`);
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

export function formatWidth(hz) {
  if (hz >= 999500) return formatQuantity(hz / 1e6, "MHz");
  return hz >= 999.5 ? formatQuantity(hz / 1e3, "kHz") : formatQuantity(hz, "Hz");
}

/** The absolute frequency of a position on the axis if it is known, and else the position. */
export function toDisplayHz(axisHz) {
  const { origin_hz, is_mirrored } = state.status;
  return origin_hz === null ? axisHz : origin_hz + (is_mirrored ? -axisHz : axisHz);
}

export const formatKilohertz = (hz) => `${formatNumber(hz / 1e3, 3)} kHz`;
export const getFrequencyHz = (signal) => signal.freq_hz ?? signal.centre_hz;

export function formatDuration(seconds) {
  if (seconds < 9.95) return `${seconds.toFixed(1)} s`;
  if (seconds < 119.5) return `${Math.round(seconds)} s`;
  if (seconds < 5970) return `${Math.round(seconds / 60)} min`;
  return `${(seconds / 3600).toFixed(1)} h`;
}

export const hasClock = () => state.status.origin_unix_s !== null;

const toDate = (axisS) => new Date(Math.round(1000 * (axisS + state.status.origin_unix_s)));

/** A position on the time axis: UTC if it is known, and else the time from the start. */
export function formatTime(axisS, hasTenths = false) {
  if (hasClock()) return toDate(axisS).toISOString().slice(11, hasTenths ? 21 : 19);
  const tenths = Math.round(10 * Math.max(0, axisS));
  const [hours, minutes] = [Math.floor(tenths / 36000), Math.floor(tenths / 600) % 60];
  const seconds = padNumber(Math.floor(tenths / 10) % 60) + (hasTenths ? `.${tenths % 10}` : "");
  return hours ? `${hours}:${padNumber(minutes)}:${seconds}` : `${minutes}:${seconds}`;
}

/** The start of `signal` for `formatTime`. Its own UTC is right even after the clock has stepped. */
export function getStartS({ start_s, utc }) {
  return hasClock() && utc ? Date.parse(utc) / 1000 - state.status.origin_unix_s : start_s;
}

export function formatDay(axisS) {
  return `${toDate(axisS).getUTCDate()} ${MONTHS[toDate(axisS).getUTCMonth()]}`;
}

export function formatTimestamp(axisS) {
  if (!hasClock()) return formatTime(axisS, true);
  return `${toDate(axisS).toISOString().slice(0, 10)} ${formatTime(axisS)} UTC`;
}

export function formatAddresses(addresses) {
  return Object.entries(addresses ?? {})
    .filter(([, stations]) => stations.length)
    .map(([role, stations]) => `${role} ${stations.join(", ")}`)
    .join(" ");
}
