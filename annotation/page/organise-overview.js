// The next steps and the tables of `cfvision review status`.

import { byId, element, text } from "./shared.js";
import { keyed, patch } from "./organise-patch.js";
import { linkTo } from "./organise-pairs.js";

function nextStep({ name, title, text: advice, command, pairs, urgent }) {
  const parts = [text("strong", `${title}.`), ` ${advice} `];
  if (pairs) parts.push(linkTo({ step: name }, pairs === 1 ? "See the pair" : "See the pairs"));
  if (command) parts.push(text("code", command));
  return keyed(name, element("li", { className: urgent ? "urgent" : "" }, ...parts));
}

function card({ title, header, rows, labels, note, flagged }) {
  const cell = (tag, value, column) =>
    column < labels
      ? text(tag, value, value.length > 30 ? "label long" : "label")
      : text(tag, value.replace(", ", ",\u00a0"));
  const line = (tag, cells, className = "") =>
    element("tr", { className }, ...cells.map((value, column) => cell(tag, value, column)));
  const lines = rows.map((row, index) => line("td", row, flagged.includes(index) ? "flagged" : ""));
  const table = element("div", { className: "wide" }, element("table", {}, line("th", header), ...lines));
  const parts = [text("h2", title), table, ...(note ? [text("p", note, "soft")] : [])];
  return keyed(title, element("section", { className: "card" }, ...parts));
}

export function showOverview(status) {
  byId("next").hidden = false;
  patch(byId("steps"), ...status.next_steps.map(nextStep));
  patch(byId("tables"), ...status.tables.map(card));
}
