// The fraction of each hour for which each protocol was on the air.

import { Poller, fetchJson } from "./api.js";
import { getProtocolColour } from "./colours.js";
import { createElement, getElement, renderChildren } from "./dom.js";
import { filterByProtocolInView, getListFilter } from "./filters.js";
import { formatDay, formatDuration, formatPercent, formatTime, hasClock } from "./format.js";
import { addListener, state } from "./state.js";
import { viewport } from "./viewport.js";

const HOUR_S = 3600;
const container = getElement("occupancy");
let poller;

function formatHour(hourS, previousS) {
  if (!hasClock()) return `Hour ${Math.round(hourS / HOUR_S) + 1}`;
  const isNewDay = previousS === undefined || formatDay(hourS + 1) !== formatDay(previousS + 1);
  return `${isNewDay ? formatDay(hourS + 1) : ""} ${formatTime(hourS + 1).slice(0, 5)}`.trim();
}

function createCell(protocol, hourS, airtimeS, observedS, count) {
  if (!count) return createElement("td");
  const fraction = Math.min(1, airtimeS / observedS) || 0;
  const title = `${count} ${count === 1 ? "signal" : "signals"}, on air for ` +
    `${formatDuration(airtimeS)} of ${formatDuration(observedS)}`;
  const onclick = () => {
    viewport.setTimes(hourS + HOUR_S, HOUR_S);
    filterByProtocolInView(protocol);
    showOccupancy(false);
    getElement("signals").focus();
  };
  const text = fraction < 0.005 ? "<1%" : formatPercent(fraction);
  const button = createElement("button", { type: "button", title, onclick }, text);
  button.style.setProperty("--fraction", Math.sqrt(fraction));
  return createElement("td", {}, button);
}

function createTable({ hours_s, observed_s, rows }) {
  if (!rows.length) return createElement("p", { className: "placeholder" }, "No signals.");
  const table = createElement("table");
  table.createCaption().append("The fraction of the time observed with at least one signal on air.");
  const titles = [hasClock() ? "UTC" : "", ...hours_s.map((hourS, index) => formatHour(hourS, hours_s[index - 1]))];
  table.createTHead().insertRow().append(...titles.map((title) => createElement("th", { scope: "col" }, title)));
  const body = table.createTBody();
  for (const { protocol, airtime_s, counts } of rows) {
    const header = createElement("th", { scope: "row", className: "protocol" }, protocol);
    header.style.setProperty("--colour", getProtocolColour(protocol));
    const cells = hours_s.map((hourS, index) => createCell(protocol, hourS, airtime_s[index], observed_s[index], counts[index]));
    body.insertRow().append(header, ...cells);
  }
  return table;
}

async function loadOccupancy() {
  const occupancy = await fetchJson("occupancy", getListFilter());
  // Rebuilding the table would take the focus from a cell.
  if (container.querySelector(":focus-visible")) return;
  renderChildren(container, occupancy, () => [createTable(occupancy)]);
}

function showOccupancy(isShown) {
  container.hidden = !isShown;
  getElement("table-scroller").hidden = isShown;
  getElement("occupancy-tab").ariaPressed = isShown;
  getElement("signals-tab").ariaPressed = !isShown;
  poller.refresh();
}

export function startOccupancy() {
  const getKey = () => (container.hidden ? null : [getListFilter(), state.status.revision, state.status.end_s]);
  poller = new Poller(loadOccupancy, { getKey, intervalMs: 3000, idleRatio: 30 });
  getElement("occupancy-tab").addEventListener("click", () => showOccupancy(true));
  getElement("signals-tab").addEventListener("click", () => showOccupancy(false));
  addListener(["filter"], () => poller.refresh());
}
