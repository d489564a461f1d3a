// The number of signals of each protocol, shown while no signal is selected.

import { Poller, fetchJson } from "./api.js";
import { renderBars } from "./bars.js";
import { getElement } from "./dom.js";
import { formatNumber } from "./format.js";
import { addListener, state } from "./state.js";

async function loadOverview() {
  const counts = await fetchJson("protocols");
  const entries = counts.map(([protocol, count]) => [protocol, count / counts[0][1], formatNumber(count)]);
  renderBars(getElement("overview-list"), entries);
}

export function startOverview() {
  const getKey = () => (getElement("overview").checkVisibility() ? [state.status.revision] : null);
  const poller = new Poller(loadOverview, { getKey, intervalMs: 2000 });
  addListener(["selection"], () => state.selected || poller.refresh());
}
