// What a reviewer has entered and not yet sent, for each pair. It outlasts the guidelines, an undo and a reload.

import { nameOf } from "./review-images.js";

let drafts = {};
try {
  drafts = JSON.parse(sessionStorage.getItem(location.pathname)) ?? {};
  const save = () => sessionStorage.setItem(location.pathname, JSON.stringify(drafts));
  addEventListener("pagehide", save);
  document.addEventListener("visibilitychange", save); // A phone may discard a hidden tab without warning.
} catch {
  // The browser forbids storage, so drafts last as long as the page.
}

/** A task's `comment` and `answers`, to change in place. The comment of an undone vote comes back. */
export function draftOf(task) {
  return (drafts[nameOf(task)] ??= { comment: task.draft?.comment ?? "", answers: {} });
}

export function discardDraft(task) {
  delete drafts[nameOf(task)];
}
