// The source's name and state, and the connection to the server.

import { HttpError, Poller, fetchJson } from "./api.js";
import { getElement, setText } from "./dom.js";
import { formatNumber, formatPercent, formatTime, formatTimestamp, hasClock } from "./format.js";
import { emitEvent, state } from "./state.js";

const TIMEOUT_MS = 5000;
const STATE_TITLES = {
  starting: "Starting",
  running: "Live",
  reconnecting: "Source lost",
  stopped: "Stopped",
  failed: "Failed",
  loading: "Loading",
  scanning: "Scanning",
  finished: "Scanned",
  disconnected: "Disconnected",
};

function describeSourceState({ state: name, end_s, kind }) {
  const time = formatTimestamp(end_s);
  if (name === "reconnecting") return `The source has sent nothing since ${time}. hfjax is reconnecting to it.`;
  if (name === "stopped") return `The source stopped at ${time}.`;
  if (name === "failed") return `The ${kind === "recording" ? "scan" : "source"} failed at ${time}.`;
  return "";
}

function showState(name, sentences, suffix = "") {
  const text = sentences.filter(Boolean).join(" ");
  if (document.body.dataset.state !== name) document.body.dataset.state = name;
  setText(getElement("state"), STATE_TITLES[name] + suffix);
  setText(getElement("alert"), text);
  getElement("alert").hidden = !text;
}

const listSentences = (status) => [describeSourceState(status), status.problems.join("; ")];

function renderStatus(status) {
  const hasProgress = status.state === "scanning" && status.progress !== null;
  showState(status.state, listSentences(status), hasProgress ? ` ${formatPercent(status.progress)}` : "");
  setText(getElement("source-name"), status.name);
  setText(getElement("source-description"), status.description);
  getElement("simulated").hidden = !status.is_simulated;
  setText(getElement("clock"), status.state === "running" && hasClock() ? `${formatTime(status.end_s)} UTC` : "");
  const counts = Object.entries(status.counts).map(([name, count]) => `${name}: ${formatNumber(count)}`);
  setText(getElement("counts"), counts.join(" · "));
  getElement("counts").hidden = !counts.length;
  const title = `${status.name}${status.is_simulated ? " (simulated)" : ""} · hfjax`;
  if (document.title !== title) document.title = title;
}

function renderDisconnection(error) {
  const isRefused = error instanceof HttpError && error.status === 401;
  const reason = isRefused
    ? "hfjax has a new token. Open the address that it printed."
    : "There is no connection to hfjax. This page reconnects by itself.";
  const hasEnded = ["stopped", "failed"].includes(state.status?.state);
  showState(hasEnded ? state.status.state : "disconnected", [...(hasEnded ? listSentences(state.status) : []), reason]);
}

async function loadStatus() {
  let status;
  try {
    status = await fetchJson("status", {}, TIMEOUT_MS);
  } catch (error) {
    state.isConnected = false;
    return renderDisconnection(error);
  }
  // A new server has its own signals and axes, and perhaps a newer page.
  if (state.status && status.server_id !== state.status.server_id) return location.reload();
  const isNewState = !state.isConnected || status.state !== state.status.state;
  Object.assign(state, { status, isConnected: true });
  renderStatus(status);
  emitEvent("status");
  if (isNewState) emitEvent("state");
}

export function startStatus() {
  new Poller(loadStatus, { getKey: () => performance.now(), idleRatio: 0, needsConnection: false });
}
