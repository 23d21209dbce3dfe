// The keyboard. A key presses the visible button that has it as `data-key`.

import { byId } from "./shared.js";
import * as viewer from "./review-viewer.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target === byId("comment")) {
    if (event.key === "Enter" || event.key === "Escape") event.target.blur();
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
  if (key === "m") byId("comment").focus();
  button?.click();
}
