// The selected signal's audio, which is fetched when the user asks for it.

import { HttpError, fetchResponse } from "./api.js";
import { getElement, setText } from "./dom.js";
import { state } from "./state.js";

// A compressed recording is decoded from its start.
const TIMEOUT_MS = 120000;

const [player, message] = ["audio", "audio-message"].map(getElement);
let requestCount = 0;

export function resetAudio() {
  requestCount++;
  URL.revokeObjectURL(player.src);
  player.removeAttribute("src");
  player.load();
  player.hidden = true;
  setText(message, "");
}

export async function playAudio() {
  resetAudio();
  const requestIndex = requestCount;
  setText(message, "Loading…");
  try {
    const response = await fetchResponse(`signals/${state.selected.signal_id}/audio`, {}, TIMEOUT_MS);
    const blob = await response.blob();
    if (requestIndex !== requestCount) return;
    Object.assign(player, { src: URL.createObjectURL(blob), hidden: false });
    setText(message, "");
  } catch (error) {
    const reason = error instanceof HttpError ? error.message : "the server does not answer";
    if (requestIndex === requestCount) setText(message, `No audio: ${reason}.`);
    return;
  }
  // A browser that refuses to start it still shows the player's own button.
  player.play().catch(() => {});
}

export function toggleAudio() {
  if (player.hidden || player.ended) playAudio();
  else if (player.paused) player.play();
  else player.pause();
}
