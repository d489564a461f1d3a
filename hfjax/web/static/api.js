// Requests to the server, and polling that adapts to a slow server or a slow browser.

import { addListener, state } from "./state.js";

const TIMEOUT_MS = 15000;
const MAX_DELAY_MS = 8000;

export class HttpError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function buildUrl(path, parameters = {}) {
  const entries = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  return `api/${path}?${new URLSearchParams(entries)}`;
}

export async function fetchResponse(path, parameters, timeoutMs = TIMEOUT_MS) {
  const signal = AbortSignal.timeout(timeoutMs);
  const response = await fetch(buildUrl(path, parameters), { signal });
  if (!response.ok) throw new HttpError(response.status, await response.text());
  return response;
}

export const fetchJson = async (...request) => (await fetchResponse(...request)).json();

/** Runs a task repeatedly, one run at a time, while the page is visible. */
export class Poller {
  #isDue = false;
  #wake = () => {};

  /**
   * @param getKey returns what the task's result depends on, or null to skip it. The task runs
   *   again only when this has changed, or after a failure.
   * @param idleRatio the delay after a run is at least this multiple of the run's duration.
   * @param needsConnection skip the task while the server does not answer.
   */
  constructor(task, { getKey, intervalMs = 1000, idleRatio = 10, needsConnection = true }) {
    this.#runLoop(task, () => (needsConnection && !state.isConnected ? null : getKey()), intervalMs, idleRatio);
    document.addEventListener("visibilitychange", () => this.refresh());
    addListener(["state"], () => this.refresh());
  }

  /** Ends the current delay, or the next one if a run is in progress. */
  refresh() {
    this.#isDue = true;
    this.#wake();
  }

  async #runLoop(task, getKey, intervalMs, idleRatio) {
    let completedKey;
    for (;;) {
      this.#isDue = false;
      const startMs = performance.now();
      const key = JSON.stringify(getKey());
      if (key !== "null" && key !== completedKey && !document.hidden) {
        try {
          await task();
          completedKey = key;
        } catch (error) {
          // The status line reports a lost connection.
          const isNetworkError = error instanceof HttpError || error.name === "TimeoutError";
          if (!isNetworkError) console.warn(error);
        }
      }
      const delayMs = Math.max(intervalMs, idleRatio * (performance.now() - startMs));
      if (this.#isDue) continue;
      await new Promise((resolve) => {
        const timer = setTimeout(resolve, Math.min(delayMs, MAX_DELAY_MS));
        this.#wake = () => resolve(clearTimeout(timer));
      });
    }
  }
}
