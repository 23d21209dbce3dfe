// Loading pairs: one at a time, so that on a slow line the pair on screen has all of it.

import { call } from "./shared.js";

const loads = new Map();
let turn = 0;

export const nameOf = (task) => `${task.key}/${task.fingerprint}`;

function start(task) {
  const name = nameOf(task);
  if (!loads.has(name)) {
    const load = { controller: new AbortController(), done: false };
    const get = (side) => call(`image/${name}/${side}`, { signal: load.controller.signal });
    load.images = Promise.all([task.paired ? get("factual") : null, get("edited")]);
    load.images.then(() => (load.done = true), () => loads.get(name) === load && loads.delete(name));
    loads.set(name, load);
  }
  return loads.get(name).images;
}

/** The first task's original and edit. The others follow in the background, and `last` is kept for an undo. */
export async function load([first, ...later], last) {
  const mine = ++turn;
  const wanted = [first, ...later, last].filter(Boolean).map(nameOf);
  const waiting = !loads.get(wanted[0])?.done;
  for (const [name, { controller, done }] of loads) {
    if (name === wanted[0] || (wanted.includes(name) && (done || !waiting))) continue;
    controller.abort();
    loads.delete(name);
  }
  const images = await start(first);
  (async () => {
    for (const task of later) if (mine === turn) await start(task).catch(() => {}); // Tried again when it is first.
  })();
  return images;
}
