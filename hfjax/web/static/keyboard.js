/** Calls `actions[event.key]` for a key without a modifier that `isAccepted`. */
export function bindKeys(element, actions, isAccepted = () => true) {
  element.addEventListener("keydown", (event) => {
    // AltGr, which some layouts need for brackets, reports Ctrl and Alt.
    const isModified = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
    const action = actions[event.key.length === 1 ? event.key.toLowerCase() : event.key];
    if (!action || isModified || event.defaultPrevented || !isAccepted(event)) return;
    event.preventDefault();
    action();
  });
}

/** Whether the focused element has no use of its own for keys that type, scroll or activate. */
export const isOutsideControls = (event) => !event.target.closest("input, select, button, a, audio, #occupancy");

export const isOutsideFields = (event) => !event.target.closest("input:not([type=checkbox], [type=range]), select");
