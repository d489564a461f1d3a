// The selected signal: its measurements, candidates and protocol.

import { HttpError, Poller, fetchJson } from "./api.js";
import { playAudio, resetAudio, toggleAudio } from "./audio.js";
import { renderBars } from "./bars.js";
import { getProtocolColour } from "./colours.js";
import { createElement, getElement, renderChildren, setText } from "./dom.js";
import {
  formatDecibels, formatDuration, formatKilohertz, formatPercent, formatQuantity,
  formatTimestamp, formatWidth, getFrequencyHz,
} from "./format.js";
import { bindKeys, isOutsideControls } from "./keyboard.js";
import { addListener, selectSignal, state } from "./state.js";
import { viewport } from "./viewport.js";

const MAX_MODE_COUNT = 12;

let shownId;

function listMeasurements(signal) {
  return [
    ["Mode", signal.mode],
    ["To", signal.addresses?.to?.join(", ")],
    ["From", signal.addresses?.from?.join(", ")],
    ["Start", signal.utc ? `${signal.utc.slice(0, 19).replace("T", " ")} UTC` : formatTimestamp(signal.start_s)],
    ["Duration", formatDuration(signal.end_s - signal.start_s)],
    ["Bandwidth", formatWidth(signal.bandwidth_hz)],
    ["SNR in 3 kHz", formatDecibels(signal.snr_db)],
    ["Modulation", signal.modulation],
    ["Symbol rate", formatQuantity(signal.baud, "Bd", 5)],
    ["Shift", formatQuantity(signal.shift_hz, "Hz", 4)],
    ["Tones", formatQuantity(signal.tone_count, "")],
    ["Tone spacing", formatQuantity(signal.tone_spacing_hz, "Hz", 4)],
    ["Period", formatQuantity(signal.period_s, "s", 4)],
    ["Spectrum", { true: "inverted", false: "upright" }[signal.inverted]],
  ].filter(([, value]) => value);
}

function describeProtocol({ protocol, definition }) {
  if (protocol === "unknown") return ["The model knows no protocol like this signal.", ""];
  if (!definition) return ["This protocol has no definition file, so it has no description.", ""];
  const { description, modes } = definition;
  const remainder = modes.length > MAX_MODE_COUNT ? `, and ${modes.length - MAX_MODE_COUNT} more` : "";
  return [description, modes.length > 1 ? `Modes: ${modes.slice(0, MAX_MODE_COUNT).join(", ")}${remainder}` : ""];
}

function renderDetails(signal) {
  setText(getElement("details-protocol"), signal.protocol);
  getElement("details-protocol").style.color = getProtocolColour(signal.protocol);
  getElement("details-state").hidden = !signal.is_active;
  setText(getElement("details-frequency"), formatKilohertz(getFrequencyHz(signal)));
  renderChildren(getElement("measurements"), listMeasurements(signal), (entries) =>
    entries.flatMap(([name, value]) => [createElement("dt", {}, name), createElement("dd", {}, value)]),
  );
  const { candidates, protocol, confidence } = signal;
  renderBars(
    getElement("candidates"),
    (candidates.length ? candidates : [{ protocol, probability: confidence }]).map(
      (candidate) => [candidate.protocol, candidate.probability, formatPercent(candidate.probability)],
    ),
  );
  const [description, modes] = describeProtocol(signal);
  setText(getElement("description"), description);
  setText(getElement("modes"), modes);
  showSelection(true);
}

function showSelection(isShown) {
  getElement("selection").hidden = !isShown;
  getElement("overview").hidden = isShown;
}

async function loadDetails() {
  const { signal_id } = state.selected;
  const signal = await fetchJson(`signals/${signal_id}`).catch((error) => {
    // The scanner has retracted the signal.
    if (error instanceof HttpError && error.status === 404) return null;
    throw error;
  });
  if (state.selected?.signal_id !== signal_id) return;
  if (signal) renderDetails(signal);
  selectSignal(signal);
}

export function startDetails() {
  let selectionCount = 0;
  const getKey = () => state.selected && [selectionCount, state.status.revision];
  const poller = new Poller(loadDetails, { getKey });
  addListener(["selection"], () => {
    if (state.selected?.signal_id === shownId) return;
    shownId = state.selected?.signal_id;
    selectionCount++;
    resetAudio();
    if (state.selected) poller.refresh();
    else showSelection(false);
  });
  const zoomToSignal = () => viewport.zoomToSignal(state.selected);
  const clearSelection = () => selectSignal(null);
  getElement("play").addEventListener("click", playAudio);
  getElement("zoom-to-signal").addEventListener("click", zoomToSignal);
  getElement("details-close").addEventListener("click", clearSelection);
  bindKeys(document, { Enter: zoomToSignal, " ": toggleAudio }, (event) => state.selected && isOutsideControls(event));
  const isEscapeUnused = (event) => !event.target.closest("input, select") && !document.querySelector(":popover-open");
  bindKeys(document, { Escape: clearSelection }, isEscapeUnused);
}
