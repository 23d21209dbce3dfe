// The organiser's page: an overview and the pairs, both kept up to date.

import { byId, call, pause, Refusal } from "./shared.js";
import { showOverview } from "./organise-overview.js";
import { showChoices, showPairs } from "./organise-pairs.js";
import { patch } from "./organise-patch.js";

const REFRESH_MS = 5000;
let status = null;

const browsing = () => location.hash.length > 1;

function showView() {
  byId("overview").hidden = browsing();
  byId("browser").hidden = !browsing();
  byId("to-overview").ariaCurrent = browsing() ? null : "page";
  byId("to-pairs").ariaCurrent = browsing() ? "page" : null;
  if (!status) return;
  showChoices(status.choices);
  return browsing() ? showPairs() : showOverview(status);
}

async function refresh() {
  status = await call("status", { warning: "This page is out of date." });
  if (!status) return; // The first figures of a large review take a while.
  patch(byId("title"), status.title);
  patch(byId("headline"), status.headline);
  patch(byId("updated"), `As of ${new Date(1000 * status.time).toLocaleTimeString()}`);
  await showView();
}

addEventListener("hashchange", () => {
  scrollTo(0, 0);
  showView();
});
showView();
for (;;) {
  try {
    await refresh();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    patch(byId("headline"), `This page is out of date. ${error.message}`);
    if (error.status === 403) break;
  }
  await pause(REFRESH_MS);
  while (document.hidden) await pause(500);
}
status = null;
for (const id of ["steps", "tables", "pairs"]) byId(id).replaceChildren();
