// The keyboard. A key presses the visible button that has it as `data-key`.

import { byId } from "./shared.js";
import * as viewer from "./review-viewer.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const DOUBLE_MS = 300;
const comment = byId("comment");
let typing = false;
export let justPressed = null;
let timer = null;
let onChange;

export function listenToKeys(markBusy) {
  onChange = markBusy;
  addEventListener("keydown", onKey);
  addEventListener("click", (event) => event.target !== comment && stopTyping(), true);
  addEventListener("click", dropDoubled, true);
  comment.addEventListener("focus", startTyping);
}

function remember(key) {
  justPressed = key;
  clearTimeout(timer);
  timer = setTimeout(() => {
    justPressed = null;
    onChange();
  }, DOUBLE_MS);
  onChange();
}

/** A key or tap that comes twice in a moment counts once. So does a slow double click. */
function dropDoubled(event) {
  const button = event.target.closest("button");
  if (!button) return;
  if (event.detail) button.blur();
  if (event.detail === 2 || button.dataset.key === justPressed) event.stopPropagation();
  else remember(button.dataset.key ?? null);
}

/** From here until Enter or Escape, no letter is a shortcut, even if no pair can take the comment. */
function startTyping() {
  typing = true;
  const closed = comment.readOnly || !comment.offsetParent;
  byId("keys-off").hidden = !closed;
  if (closed) comment.blur();
  else comment.focus();
}

function stopTyping() {
  typing = false;
  byId("keys-off").hidden = true;
  comment.blur();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (typing) {
    if (event.key === "Enter" || event.key === "Escape") {
      event.preventDefault();
      stopTyping();
      remember("enter");
    } else if (event.target !== comment) {
      byId("keys-off").hidden = false;
    }
    return;
  }
  if (event.key in ARROWS && viewer.zoomed()) {
    event.preventDefault();
    return viewer.pan(...ARROWS[event.key]);
  }
  if (event.repeat) return event.key === "Enter" && event.preventDefault(); // A held key must not vote unseen.
  if (event.key === "Enter" && event.target.matches("button")) return;
  // On a keyboard without Latin letters or unshifted digits, a key goes by its place.
  const typed = (/^\w+$/.test(event.key) ? event.key : event.code.replace(/^(Key|Digit)/, "")).toLowerCase();
  const key = typed === "backspace" ? "u" : typed;
  const button = [...document.querySelectorAll("[data-key]")].find((b) => b.dataset.key === key && b.offsetParent);
  if (button || key === "m") event.preventDefault();
  if (key === "m") startTyping();
  button?.click();
}
