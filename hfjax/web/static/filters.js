// The filter controls, which apply to the boxes, the lists and the CSV file.

import { createElement, getElement, renderChildren } from "./dom.js";
import { bindKeys, isOutsideFields } from "./keyboard.js";
import { addListener, emitEvent, state } from "./state.js";
import { viewport } from "./viewport.js";

const [textInput, protocolSelect, snrInput, activeCheckbox, viewCheckbox] =
  ["text", "protocol", "snr", "active", "view"].map((name) => getElement(`filter-${name}`));
const toggleButton = getElement("filters-button");

/** Returns the query parameters of the lists' filter. */
export const getListFilter = () => ({ ...state.filter, ...(viewCheckbox.checked && viewport.range) });

export const isFiltering = () => viewCheckbox.checked || Object.values(state.filter).some(Boolean);

export function setProtocolOptions(protocols) {
  const { value } = protocolSelect;
  // Replacing the options would close the list while the user chooses from it.
  if (document.activeElement === protocolSelect) return;
  renderChildren(protocolSelect, [...new Set(["", ...protocols, value])], (names) =>
    names.map((name) => createElement("option", { value: name, selected: name === value }, name || "All protocols")),
  );
}

/** Limits the lists to the signals of `protocol` that are in view. */
export function filterByProtocolInView(protocol) {
  setProtocolOptions([...[...protocolSelect.options].map((option) => option.value), protocol]);
  protocolSelect.value = protocol;
  viewCheckbox.checked = true;
  readControls();
}

function readControls() {
  state.filter = {
    text: textInput.value,
    protocol: protocolSelect.value,
    min_snr_db: snrInput.value,
    is_active: activeCheckbox.checked || null,
  };
  toggleButton.classList.toggle("is-filtering", isFiltering());
  emitEvent("filter");
}

export function startFilters() {
  getElement("filters").addEventListener("input", readControls);
  getElement("filter-active-label").hidden = state.status.kind === "recording";
  toggleButton.addEventListener("click", () => {
    toggleButton.ariaExpanded = toggleButton.ariaExpanded === "false";
  });
  bindKeys(document, {
    "/": () => {
      toggleButton.ariaExpanded = true;
      textInput.focus();
    },
  }, isOutsideFields);
  addListener(["view"], () => viewCheckbox.checked && emitEvent("filter"));
  readControls();
}
