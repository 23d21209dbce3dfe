// The two images: zooming both at once, and blinking between them in one frame.

import { byId } from "./shared.js";

const ZOOMS = [1, 2, 4];
const BLINK_MS = 500; // One cycle a second, well under the three flashes that accessibility guidelines allow.
const viewer = byId("viewer");
let zoom = 0;
let focus = [50, 50];
let blinker = null;

/** Show two images, each a Blob or an address. */
export async function display(...images) {
  const previous = [byId("original").src, byId("edit").src];
  const [original, edit] = images.map((image) => (image instanceof Blob ? URL.createObjectURL(image) : image));
  stopBlinking();
  byId("original").hidden = !original;
  byId("absent").hidden = Boolean(original);
  byId("edit").src = edit;
  if (original) byId("original").src = byId("blink").src = original;
  await Promise.all([byId("edit").decode(), original && byId("original").decode()]);
  previous.forEach((address) => URL.revokeObjectURL(address));
}

function flip(toOriginal) {
  byId("blink").hidden = !toOriginal;
  byId("caption").textContent = toOriginal ? "Original" : "Edit";
}

function stopBlinking() {
  clearInterval(blinker);
  blinker = null;
  flip(false);
  byId("blink-tool").ariaPressed = "false";
}

export function blink() {
  if (blinker || byId("original").hidden) return stopBlinking();
  flip(true);
  blinker = setInterval(() => flip(byId("blink").hidden), BLINK_MS);
  byId("blink-tool").ariaPressed = "true";
}

export function cycleZoom() {
  zoom = (zoom + 1) % ZOOMS.length;
  viewer.style.setProperty("--zoom", ZOOMS[zoom]);
  viewer.classList.toggle("zoomed", zoom > 0);
  byId("zoom-tool").ariaPressed = String(zoom > 0);
}

function lookAt(...point) {
  focus = point.map((percent) => Math.min(100, Math.max(0, percent)));
  viewer.style.setProperty("--focus", `${focus[0]}% ${focus[1]}%`);
}

export const zoomed = () => zoom > 0;
export const pan = (right, down) => lookAt(focus[0] + 10 * right, focus[1] + 10 * down);

// A drag carries the image along. Moving the focus by some distance moves the image back by that times (zoom - 1).
for (const frame of viewer.querySelectorAll(".frame")) {
  let from = null;
  frame.addEventListener("pointerdown", (event) => {
    if (!event.isPrimary) return;
    from = event;
    frame.setPointerCapture(event.pointerId);
  });
  frame.addEventListener("lostpointercapture", (event) => event.isPrimary && (from = null));
  frame.addEventListener("pointermove", (event) => {
    if (!zoom || event.pointerId !== from?.pointerId) return;
    const scale = 100 / (frame.clientWidth * (ZOOMS[zoom] - 1));
    lookAt(focus[0] - scale * (event.clientX - from.clientX), focus[1] - scale * (event.clientY - from.clientY));
    from = event;
  });
}
