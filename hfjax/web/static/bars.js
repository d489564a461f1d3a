import { getProtocolColour } from "./colours.js";
import { createElement, renderChildren } from "./dom.js";

/** Fills `list` from `entries` of [protocol, fraction of the bar, text]. */
export function renderBars(list, entries) {
  renderChildren(list, entries, () => entries.map(([protocol, fraction, text]) => {
    const item = createElement("li", {}, createElement("bdi", {}, protocol), createElement("span", {}, text));
    item.style.setProperty("--colour", getProtocolColour(protocol));
    item.style.setProperty("--fraction", fraction);
    return item;
  }));
}
