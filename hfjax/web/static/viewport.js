// The part of the frequency and time axes that the waterfall shows. The newest time is at the top.

import { clamp } from "./dom.js";
import { addListener, emitEvent, state } from "./state.js";

const LIVE_SPAN_S = 30;
const MIN_SPAN_S = 2;
const MIN_SPAN_HZ = 100;

class Viewport {
  /** The end of the data. */
  latestS = 0;
  // Each is null while it follows the data: the whole band, the default span, the newest row.
  #bandHz = null;
  #spanS = null;
  #endS = null;

  get lowHz() { return (this.#bandHz ?? state.status.band_hz)[0]; }
  get highHz() { return (this.#bandHz ?? state.status.band_hz)[1]; }
  get spanHz() { return this.highHz - this.lowHz; }
  get spanS() { return this.#spanS ?? (state.status.kind === "live" ? LIVE_SPAN_S : this.#maxSpanS); }
  get endS() { return this.#endS ?? this.latestS; }
  get startS() { return this.endS - this.spanS; }
  get isFollowing() { return this.#endS === null; }

  get #maxSpanS() {
    const minSpanS = state.status.kind === "live" ? LIVE_SPAN_S : MIN_SPAN_S;
    return Math.max(minSpanS, this.latestS - state.status.start_s);
  }

  /** The query parameters that select the signals in view. */
  get range() {
    const end_s = this.isFollowing ? null : this.endS;
    return { low_hz: this.lowHz, high_hz: this.highHz, start_s: this.startS, end_s };
  }

  /** Scales the span by `factor` about `anchor`, from 0 at the left to 1 at the right. */
  zoomFrequency(factor, anchor = 0.5) {
    const spanHz = Math.max(MIN_SPAN_HZ, this.spanHz * factor);
    this.#setBand(this.lowHz + anchor * (this.spanHz - spanHz), spanHz);
  }

  /** Likewise, from 0 at the top to 1 at the bottom. A live view stays at the newest row. */
  zoomTime(factor, anchor = 0.5) {
    const spanS = clamp(this.spanS * factor, MIN_SPAN_S, this.#maxSpanS);
    const isLive = this.isFollowing && state.status.state === "running";
    this.setTimes(this.endS - (isLive ? 0 : anchor) * (this.spanS - spanS), spanS);
  }

  /** Moves right and up, by fractions of the spans. */
  panBy(frequencyFraction, timeFraction) {
    if (frequencyFraction) this.#setBand(this.lowHz + frequencyFraction * this.spanHz, this.spanHz);
    if (timeFraction) this.setTimes(this.endS + timeFraction * this.spanS, this.spanS);
  }

  setTimes(endS, spanS) {
    this.#spanS = clamp(spanS, MIN_SPAN_S, this.#maxSpanS);
    const minEndS = Math.min(state.status.start_s + this.#spanS, this.latestS);
    const isWhole = this.#spanS === this.#maxSpanS;
    this.#endS = endS >= this.latestS || isWhole ? null : Math.max(endS, minEndS);
    if (isWhole && state.status.kind !== "live") this.#spanS = null;
    emitEvent("view");
  }

  toggleFollowing() {
    this.#spanS = this.spanS;
    this.#endS = this.isFollowing ? this.latestS : null;
    emitEvent("view");
  }

  resetRanges() {
    this.#bandHz = this.#spanS = this.#endS = null;
    emitEvent("view");
  }

  /** Pans until `signal` is in view. */
  revealSignal({ axis_hz, start_s, end_s, is_active }) {
    if (axis_hz < this.lowHz || axis_hz > this.highHz) {
      this.#setBand(axis_hz - this.spanHz / 2, this.spanHz);
    }
    if (start_s > this.endS || (end_s < this.startS && !is_active)) {
      this.setTimes(is_active ? Infinity : end_s + this.spanS / 4, this.spanS);
    }
  }

  zoomToSignal({ axis_hz, bandwidth_hz, start_s, end_s, is_active }) {
    const spanHz = Math.max(1500, 4 * bandwidth_hz);
    this.#setBand(axis_hz - spanHz / 2, spanHz);
    const spanS = Math.max(10, 1.4 * (end_s - start_s));
    if (is_active) this.setTimes(Infinity, state.status.kind === "live" ? LIVE_SPAN_S : spanS);
    else this.setTimes((start_s + end_s + spanS) / 2, spanS);
  }

  #setBand(lowHz, spanHz) {
    const [minHz, maxHz] = state.status.band_hz;
    lowHz = clamp(lowHz, minHz, maxHz - spanHz);
    this.#bandHz = spanHz < maxHz - minHz ? [lowHz, lowHz + spanHz] : null;
    emitEvent("view");
  }
}

export const viewport = new Viewport();

addListener(["status"], () => {
  // A running waterfall's tiles give the time, more often than the status does.
  const { has_waterfall, end_s } = state.status;
  const isRunning = state.status.state === "running";
  if (!(has_waterfall && isRunning && viewport.latestS)) viewport.latestS = end_s;
});
