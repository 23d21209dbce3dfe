// What both pages use. Text enters the page through textContent alone, so that it stays text.

const SILENCE_MS = 8000;
const RETRY_MS = 1000;
const failing = new Map();

export const byId = (id) => document.getElementById(id);
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const text = (tag, textContent, className = "") => element(tag, { textContent, className });

/** Round 2's answers or an original's labels, on one line. */
export function describe(answers) {
  return Object.entries(answers).map(([name, answer]) => `${name.replaceAll("_", " ")}: ${answer}`).join(" · ");
}

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** The server answered, and said no. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

function showAlarm() {
  const alarms = [...failing.values()];
  const worst = alarms.find((alarm) => alarm.warning) ?? alarms[0];
  byId("alarm").hidden = !worst;
  byId("alarm").textContent = worst ? `${worst.cause} ${worst.warning ?? ""} Trying again…` : "";
}

/** One try. It may take any time, as long as bytes keep arriving. */
async function request(path, body, signal) {
  const controller = new AbortController();
  const abort = () => controller.abort();
  const post = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  let timer = setTimeout(abort, SILENCE_MS);
  signal?.addEventListener("abort", abort);
  try {
    const reply = await fetch(path, { ...(body && post), signal: controller.signal });
    const reader = reply.body.getReader();
    const chunks = [];
    for (;;) {
      clearTimeout(timer);
      timer = setTimeout(abort, SILENCE_MS);
      const { done, value } = await reader.read();
      if (done) return { reply, content: new Blob(chunks, { type: reply.headers.get("content-type") ?? "" }) };
      chunks.push(value);
    }
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  }
}

/**
 * Ask until the server answers in full, with the alarm up meanwhile. Every request is safe to repeat.
 * The result is parsed JSON, or else a Blob. `warning` is added to the alarm, and `signal` gives up.
 */
export async function call(path, { body, warning, signal } = {}) {
  const id = Symbol(path);
  try {
    for (;;) {
      signal?.throwIfAborted();
      const { reply, content } = await request(path, body, signal).catch(() => ({}));
      signal?.throwIfAborted();
      let cause = "The connection is lost.";
      if (reply?.headers.has("x-cfvision")) {
        if (reply.ok) return content.type === "application/json" ? JSON.parse(await content.text()) : content;
        if (reply.status < 500) throw new Refusal(reply.status, await content.text());
        cause = `The server cannot answer (${(await content.text()).slice(0, 300)}).`;
      } else if (reply) {
        cause = `The server cannot be reached: a proxy answered with status ${reply.status}.`;
      }
      failing.set(id, { cause, warning });
      showAlarm();
      await pause(RETRY_MS);
    }
  } finally {
    failing.delete(id);
    showAlarm();
  }
}
