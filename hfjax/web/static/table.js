// The table of signals. The server sorts and filters, and only the rows in view are in the page.

import { Poller, buildUrl, fetchJson } from "./api.js";
import { getProtocolColour } from "./colours.js";
import { COLUMNS, hasDates } from "./columns.js";
import { clamp, createElement, getElement, setText } from "./dom.js";
import { getListFilter, isFiltering, setProtocolOptions } from "./filters.js";
import { formatNumber } from "./format.js";
import { bindKeys } from "./keyboard.js";
import { addListener, selectSignal, state } from "./state.js";
import { viewport } from "./viewport.js";

const PREFETCH_ROW_COUNT = 20;
// Below every browser's limit on an element's height.
const MAX_SPACER_HEIGHT = 8e6;

const [scroller, spacer, table] = ["table-scroller", "table-spacer", "signals"].map(getElement);
const body = table.tBodies[0];
let order;
let poller;
let loaded = { offset: 0, count: 0, rows: [] };
let firstIndex = 0;
let visibleCount = 1;
let rowHeight = 28;
/** The index of a row to select once it has been loaded. */
let pendingIndex = null;

const getMaxFirstIndex = () => Math.max(0, loaded.count - visibleCount);
const getMaxScrollTop = () => Math.min(MAX_SPACER_HEIGHT, getMaxFirstIndex() * rowHeight);
const getSignal = (index) => loaded.rows[index - loaded.offset];

function getQuery() {
  const offset = Math.max(0, (Math.floor(firstIndex / PREFETCH_ROW_COUNT) - 1) * PREFETCH_ROW_COUNT);
  return { ...getListFilter(), ...order, offset, limit: visibleCount + 3 * PREFETCH_ROW_COUNT };
}

async function loadRows() {
  const query = getQuery();
  const { count, rows, protocols } = await fetchJson("signals", query);
  loaded = { offset: query.offset, count, rows };
  setProtocolOptions(protocols);
  const total = isFiltering() ? ` of ${formatNumber(state.status.signal_count)}` : "";
  setText(getElement("signal-count"), formatNumber(count) + total);
  setText(getElement("table-empty"), isFiltering() ? "No signal matches the filter." : "No signals so far.");
  getElement("table-empty").hidden = count > 0;
  table.ariaRowCount = count + 1;
  table.classList.toggle("has-dates", hasDates());
  if (pendingIndex !== null && getSignal(pendingIndex)) selectRow(pendingIndex);
  updateLayout();
}

function updateLayout() {
  if (scroller.hidden) return;
  rowHeight = table.tHead.offsetHeight;
  visibleCount = Math.max(1, Math.floor(scroller.clientHeight / rowHeight) - 1);
  spacer.style.height = `${scroller.clientHeight + getMaxScrollTop()}px`;
  if (firstIndex > getMaxFirstIndex()) scrollToRow(getMaxFirstIndex());
  renderRows();
}

function scrollToRow(index) {
  firstIndex = index;
  scroller.scrollTop = (getMaxScrollTop() * index) / (getMaxFirstIndex() || 1);
  poller.refresh();
}

function followScroll() {
  if (scroller.hidden) return;
  const rowsPerPixel = getMaxFirstIndex() / (getMaxScrollTop() || 1);
  firstIndex = clamp(Math.round(scroller.scrollTop * rowsPerPixel), 0, getMaxFirstIndex());
  renderRows();
  poller.refresh();
}

function renderRows() {
  const rowCount = clamp(loaded.count - firstIndex, 0, visibleCount);
  while (body.rows.length > rowCount) body.deleteRow(-1);
  while (body.rows.length < rowCount) {
    const row = Object.assign(body.insertRow(), { id: `row-${body.rows.length}` });
    for (const { key } of COLUMNS) row.insertCell().dataset.column = key;
  }
  table.removeAttribute("aria-activedescendant");
  for (const row of body.rows) {
    const signal = getSignal(firstIndex + row.sectionRowIndex);
    const isSelected = Boolean(signal) && signal.signal_id === state.selected?.signal_id;
    if (row.ariaSelected !== String(isSelected)) row.ariaSelected = isSelected;
    if (isSelected) table.setAttribute("aria-activedescendant", row.id);
    row.ariaRowIndex = firstIndex + row.sectionRowIndex + 2;
    row.classList.toggle("is-active", Boolean(signal?.is_active));
    row.cells[0].classList.toggle("protocol", Boolean(signal));
    if (signal) row.cells[0].style.setProperty("--colour", getProtocolColour(signal.protocol));
    COLUMNS.forEach(({ format }, index) => setText(row.cells[index], signal ? format(signal) : ""));
  }
}

function selectRow(index) {
  if (!loaded.count) return;
  index = clamp(index, 0, loaded.count - 1);
  const signal = getSignal(index);
  pendingIndex = signal ? null : index;
  scrollToRow(clamp(firstIndex, index - visibleCount + 1, index));
  if (!signal) return;
  selectSignal(signal);
  viewport.revealSignal(signal);
}

function moveSelection(step) {
  const index = loaded.rows.findIndex((signal) => signal.signal_id === state.selected?.signal_id);
  if (pendingIndex !== null) selectRow(pendingIndex + step);
  else selectRow(index < 0 ? firstIndex : loaded.offset + index + step);
}

function setOrder(sort, isDescending) {
  order = { sort, is_descending: isDescending };
  for (const cell of table.tHead.rows[0].cells) {
    cell.ariaSort = cell.dataset.column !== sort ? null : isDescending ? "descending" : "ascending";
  }
}

function restartList() {
  pendingIndex = null;
  scrollToRow(0);
}

function createHeaderCell({ key, title, isDescending = false, isUnsortable }) {
  const onclick = () => {
    setOrder(key, order.sort === key ? !order.is_descending : isDescending);
    restartList();
  };
  const content = isUnsortable ? title : createElement("button", { type: "button", onclick }, title);
  const cell = createElement("th", { scope: "col" }, content);
  cell.dataset.column = key;
  return cell;
}

export function startTable() {
  table.tHead.insertRow().append(...COLUMNS.map(createHeaderCell));
  const isRecording = state.status.kind === "recording";
  setOrder(isRecording ? "freq_hz" : "start_s", !isRecording);
  poller = new Poller(loadRows, { getKey: () => [getQuery(), state.status.revision] });
  new ResizeObserver(() => {
    updateLayout();
    poller.refresh();
  }).observe(scroller);
  scroller.addEventListener("scroll", followScroll);
  body.addEventListener("click", (event) => {
    const row = event.target.closest("tr");
    if (row) selectRow(firstIndex + row.sectionRowIndex);
  });
  bindKeys(table, {
    ArrowDown: () => moveSelection(1),
    ArrowUp: () => moveSelection(-1),
    PageDown: () => moveSelection(visibleCount),
    PageUp: () => moveSelection(-visibleCount),
    Home: () => selectRow(0),
    End: () => selectRow(Infinity),
  });
  // Before the link is followed, copied or opened from its menu.
  for (const type of ["click", "pointerdown"]) {
    getElement("export").addEventListener(type, (event) => {
      event.currentTarget.href = buildUrl("signals.csv", { ...getListFilter(), ...order });
    });
  }
  addListener(["filter"], restartList);
  addListener(["selection"], renderRows);
}
