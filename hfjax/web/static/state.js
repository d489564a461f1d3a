// The state that the page's parts share, and the events that announce its changes.

export const state = {
  /** The server's latest status, or null before the first. */
  status: null,
  /** The query parameters of the filter controls. */
  filter: {},
  isConnected: false,
  /** The selected signal: at least the fields of a box. */
  selected: null,
};

const target = new EventTarget();

/** `names` are any of "status", "state" (the source's has changed), "filter", "view" and "selection". */
export function addListener(names, listener) {
  for (const name of names) target.addEventListener(name, () => listener());
}

export function emitEvent(name) {
  target.dispatchEvent(new Event(name));
}

export function selectSignal(signal) {
  state.selected = signal;
  emitEvent("selection");
}
