// Browsing the pairs. The filters and the page are in the address, so that Back and a reload keep them.

import { byId, call, describe, element, Refusal, text } from "./shared.js";
import { keyed, patch } from "./organise-patch.js";

const TYPING_MS = 300;
const form = byId("filters");
let asking = null;
let typing = null;

const filters = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const address = (chosen) => `#${new URLSearchParams(Object.entries(chosen).filter(([, value]) => value))}`;
export const linkTo = (chosen, textContent) => element("a", { href: address(chosen), textContent });

function figure(pair, side, small) {
  const caption = side === "edited" ? "Edit" : "Original";
  const src = `image/${side}?${new URLSearchParams({ id: pair.id, small, version: pair.fingerprint })}`;
  const absent = side === "factual" && !pair.paired;
  const picture = absent ? text("p", "None", "soft") : element("img", { loading: "lazy", alt: "Not available", src });
  return element("figure", {}, text("figcaption", caption, "soft"), picture);
}

function figures(pair, small) {
  return ["factual", "edited"].map((side) => figure(pair, side, small));
}

function enlarge(pair) {
  const close = element("button", { textContent: "Close", className: "end", onclick: () => byId("large").close() });
  const heading = element("div", { className: "heading" }, text("h2", pair.id), close);
  byId("large").replaceChildren(heading, element("div", { className: "images" }, ...figures(pair, false)));
  byId("large").showModal();
}

function voteLine({ reviewer, verdict, answers, reason, comment, uncounted }) {
  const parts = [linkTo({ reviewer }, reviewer), " ", text("span", verdict || describe(answers), verdict)];
  if (reason) parts.push(`: ${reason}`);
  if (uncounted) parts.push(text("span", ` (${uncounted}, not counted)`, "soft"));
  if (comment) parts.push(text("q", comment));
  return keyed(`${reviewer} ${uncounted}`, element("li", { className: uncounted ? "uncounted" : "" }, ...parts));
}

function card(pair) {
  const images = { className: "images", title: "Enlarge", onclick: () => enlarge(pair) };
  const votes = pair.votes.length ? pair.votes.map(voteLine) : [text("li", "No votes yet.", "soft")];
  const parts = [
    element("div", { className: "heading" }, text("h2", pair.id), text("span", pair.outcome, `outcome ${pair.outcome}`)),
    text("p", pair.about, "soft"),
    keyed(pair.fingerprint, element("button", images, ...figures(pair, true))),
    text("p", pair.problem, "problem"),
    element("ul", {}, ...votes),
  ];
  return keyed(pair.id, element("article", { className: "card" }, ...parts));
}

function pager({ total, page, pages }) {
  const turn = (label, to) =>
    to === page || to < 1 || to > pages ? text("span", label, "soft") : linkTo({ ...filters(), page: to }, label);
  const [count, here, last] = [total, page, pages].map((number) => number.toLocaleString());
  const place = text("strong", `${count} ${total === 1 ? "pair" : "pairs"}${pages > 1 ? `, page ${here} of ${last}` : ""}`);
  if (pages === 1) return [place];
  return [place, turn("First", 1), turn("Previous", page - 1), turn("Next", page + 1), turn("Last", pages)];
}

/** Offer these values in the filters, and mark the chosen ones. A chosen value stays on offer. */
export function showChoices(choices) {
  const chosen = filters();
  for (const [name, offered] of Object.entries(choices)) {
    const value = chosen[name] ?? "";
    const options = new Map([["", "All"], ...offered]);
    if (!options.has(value)) options.set(value, `${value} (none now)`);
    patch(form.elements[name], ...[...options].map(([option, label]) => keyed(option, new Option(label, option))));
    if (form.elements[name].value !== value) form.elements[name].value = value;
  }
  if (typing === null && form.elements.search.value !== (chosen.search ?? "")) {
    form.elements.search.value = chosen.search ?? "";
  }
}

/** Load the page of pairs that the address names. Only the latest request counts. */
export async function showPairs() {
  asking?.abort();
  const { signal } = (asking = new AbortController());
  try {
    const found = await call(`pairs?${new URLSearchParams(filters())}`, { signal });
    if (!found || signal.aborted) return;
    for (const image of byId("pairs").querySelectorAll("img")) {
      if (image.complete && !image.naturalWidth) image.setAttribute("src", image.getAttribute("src")); // Try again.
    }
    patch(byId("pairs"), ...found.pairs.map(card));
    for (const nav of document.querySelectorAll(".pager")) patch(nav, ...pager(found));
  } catch (error) {
    if (signal.aborted) return;
    if (!(error instanceof Refusal)) throw error;
    patch(byId("pairs"), text("p", error.message, "problem"));
  }
}

function applyFilters() {
  clearTimeout(typing);
  typing = null;
  location.hash = address({ ...Object.fromEntries(new FormData(form)), page: 1 });
}

form.addEventListener("input", (event) => {
  if (event.target.name !== "search") return applyFilters();
  clearTimeout(typing);
  typing = setTimeout(applyFilters, TYPING_MS);
});
form.addEventListener("submit", (event) => event.preventDefault());
