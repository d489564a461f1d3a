// The columns of the table of signals. A `key` is also the server's name of the sort order.

import {
  formatAddresses, formatDay, formatDecibels, formatDuration, formatNumber, formatPercent,
  formatQuantity, formatTime, formatWidth, getFrequencyHz, getStartS, hasClock,
} from "./format.js";
import { state } from "./state.js";

/** Whether a time of day would be ambiguous. */
export const hasDates = () => hasClock() && state.status.end_s - state.status.start_s > 86400;

function formatStart(signal) {
  const startS = getStartS(signal);
  return hasDates() ? `${formatDay(startS)} ${formatTime(startS)}` : formatTime(startS, !hasClock());
}

export const COLUMNS = [
  { key: "protocol", title: "Protocol", format: (signal) => signal.protocol },
  { key: "freq_hz", title: "Freq. kHz", format: (signal) => formatNumber(getFrequencyHz(signal) / 1e3, 3) },
  { key: "start_s", title: "Start", format: formatStart, isDescending: true },
  { key: "duration_s", title: "Duration", format: (signal) => formatDuration(signal.end_s - signal.start_s), isDescending: true },
  { key: "bandwidth_hz", title: "Width", format: (signal) => formatWidth(signal.bandwidth_hz) },
  { key: "snr_db", title: "SNR", format: (signal) => formatDecibels(signal.snr_db), isDescending: true },
  { key: "baud", title: "Baud", format: (signal) => formatQuantity(signal.baud, "", 4) },
  { key: "confidence", title: "Conf.", format: (signal) => formatPercent(signal.confidence), isDescending: true },
  { key: "mode", title: "Mode", format: (signal) => signal.mode ?? "" },
  { key: "addresses", title: "Addresses", format: (signal) => formatAddresses(signal.addresses), isUnsortable: true },
];
