// The waterfall is blue, so protocols take the other hues.

// The commonest protocols have distinct colours, which the others reuse.
const PROTOCOL_COLOURS = new Map([
  ["cw", "#a0e878"], ["rtty", "#ffc55c"], ["ft8", "#ff9bbd"], ["psk", "#ff9f6e"],
  ["ale2g", "#ff7f7f"], ["stanag4285", "#c9a6ff"], ["voice", "#f2e6b8"], ["olivia", "#f59bf0"],
  ["fsk", "#e4e45c"], ["sstv", "#6fdfa8"], ["carrier", "#d9b391"],
]);
const WATERFALL_STOPS = [
  [0, [7, 12, 26]], [0.2, [14, 32, 72]], [0.42, [24, 84, 150]],
  [0.66, [48, 170, 205]], [0.86, [160, 228, 228]], [1, [245, 246, 220]],
];
const style = getComputedStyle(document.documentElement);

export const THEME = Object.fromEntries(
  ["background", "panel", "border", "text", "muted", "accent"].map((name) => [
    name, style.getPropertyValue(`--${name}`),
  ]),
);

/** A protocol has the same colour on every page. */
export function getProtocolColour(protocol) {
  if (protocol === "unknown") return "#a5b0c0";
  let hash = 0;
  for (const character of protocol) hash = (hash * 37 + character.codePointAt(0)) % 65521;
  return PROTOCOL_COLOURS.get(protocol) ?? [...PROTOCOL_COLOURS.values()][hash % PROTOCOL_COLOURS.size];
}

/** Returns the RGBA pixel of each code. Code 0, no data, is the page's background. */
export function buildPalette(blackCode, whiteCode) {
  const bytes = new Uint8ClampedArray(4 * 256);
  bytes.set([8, 11, 17, 255]);
  for (let code = 1; code < 256; code++) {
    const level = Math.max(0, Math.min(1, (code - blackCode) / (whiteCode - blackCode)));
    const index = Math.max(1, WATERFALL_STOPS.findIndex(([position]) => position >= level));
    const [[start, low], [end, high]] = WATERFALL_STOPS.slice(index - 1, index + 1);
    const fraction = (level - start) / (end - start);
    bytes.set([...low.map((value, channel) => value + fraction * (high[channel] - value)), 255], 4 * code);
  }
  return new Uint32Array(bytes.buffer);
}
