// All text reaches the page through `textContent`, so none of it can become markup.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Sets the text only if it differs, which avoids layout and keeps a text selection. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Rebuilds the children of `element` from `content`, if that has changed since the last call. */
export function renderChildren(element, content, createChildren) {
  const key = JSON.stringify(content);
  if (element.renderedKey === key) return;
  element.renderedKey = key;
  element.replaceChildren(...createChildren(content));
}

export const clamp = (value, min, max) => Math.max(min, Math.min(max, value));
