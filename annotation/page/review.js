// The reviewer's page. It moves on only when the server has confirmed a vote, and takes no answer about an unseen pair.

import { byId, call, describe, Refusal } from "./shared.js";
import { discardDraft, draftOf } from "./review-drafts.js";
import { exampleForm, questionsFor, questionsForm, verdictForm } from "./review-forms.js";
import { load } from "./review-images.js";
import { justPressed, listenToKeys } from "./review-keys.js";
import * as viewer from "./review-viewer.js";

const POLL_MS = 5000;
const LOOK_MS = 400; // An answer that comes sooner after a pair appears is a doubled key or tap.
const SLOW_MS = 300;
const page = document.body;
let brief;
let state;
let task = null;
let beforeGuide = null;
let working = false;
let justShown = null;
let unsaved = false;

/** Show one view: guide, example, task, loading, wait or closed. */
function show(view) {
  page.dataset.view = view;
  const images = view === "task" || view === "example";
  byId("guide").hidden = view !== "guide";
  byId("work").hidden = byId("blink-tool").hidden = byId("zoom-tool").hidden = !images;
  byId("rest").hidden = images || view === "guide";
  byId("tools").hidden = view === "guide" || view === "closed" || view === "loading";
  byId("comment").hidden = view !== "task";
  byId("examples").hidden = !(brief?.prepared && brief.examples?.length);
  byId("undo").disabled = view === "example" || !(state?.last || latestAnswer());
  if (images) document.querySelector(".question.current")?.scrollIntoView({ block: "nearest" });
}

function rest(view, title, text) {
  byId("rest-title").textContent = title;
  byId("rest-text").textContent = text;
  show(view);
}

function note(textContent, className = "") {
  Object.assign(byId("note"), { textContent, className });
}

function markBusy() {
  page.ariaBusy = String(working || justShown !== null || justPressed !== null);
  byId("comment").readOnly = working; // What is typed now would reach neither this pair nor the next.
  page.classList.toggle("working", working);
}

/** Run one step at a time. What is asked for meanwhile is dropped, since it was not meant for the next pair. */
async function step(work) {
  if (working) return;
  working = true;
  markBusy();
  try {
    await work();
  } catch (error) {
    rest("closed", "The review cannot go on", error instanceof Refusal ? error.message : `${error}. Reload the page.`);
  } finally {
    working = false;
    markBusy();
  }
}

/** A handler that acts only once the images have been in view for a moment. */
const onceSeen = (work) => (...values) => justShown === null && step(() => work(...values));

function startLooking() {
  byId("panel").scrollTop = 0;
  clearTimeout(justShown);
  justShown = setTimeout(() => {
    justShown = null;
    markBusy();
  }, LOOK_MS);
}

/** Take the server's state, and show its first pair. */
async function present(next) {
  state = next;
  task = state.tasks[0];
  byId("count").textContent = `${state.done.toLocaleString()} done, ${state.left.toLocaleString()} left`;
  byId("progress").value = state.done / (state.done + state.left || 1);
  if (!task) return wait();
  const slow = setTimeout(() => rest("loading", "Loading the pair…", "The connection is slow."), SLOW_MS);
  try {
    await viewer.display(...(await load(state.tasks, state.last).finally(() => clearTimeout(slow))));
  } catch (error) {
    if (error.status !== 409) throw error;
    return present(await call("next"));
  }
  byId("labels").textContent = describe(task.labels);
  byId("comment").value = draftOf(task).comment;
  showForm();
  startLooking();
}

function wait() {
  const more = "Your answers are saved, and this page will show new pairs as they come.";
  if (state.finished) rest("wait", "You have finished", "Thank you. All your answers are saved.");
  else if (state.left) rest("wait", "Other reviewers have the remaining pairs", more);
  else rest("wait", "Waiting for round 1", `Round 2 sees the pairs that round 1 keeps. ${more}`);
}

function showForm() {
  const [{ answers }, earlier] = [draftOf(task), task.draft?.answers];
  const form =
    brief.round === 1
      ? verdictForm(brief, onceSeen(cast))
      : questionsForm(questionsFor(brief, task), answers, earlier, onceSeen(choose), onceSeen(cast));
  byId("form").replaceChildren(...form);
  show("task");
}

const latestAnswer = () => task && Object.keys(draftOf(task).answers).at(-1);

async function choose(name, option) {
  const { answers } = draftOf(task);
  answers[name] = option;
  showForm();
  const names = questionsFor(brief, task).map((question) => question.name);
  if (!names.every((asked) => Object.hasOwn(answers, asked))) return;
  await cast({ answers: Object.fromEntries(names.map((asked) => [asked, answers[asked]])) });
}

async function cast(vote) {
  const { comment } = draftOf(task);
  const { next, refusal } = await change("vote", task, { ...vote, comment }, "Your last vote is NOT saved yet.");
  if (refusal) {
    note(`Not saved. ${refusal}${comment && ` Your comment was: “${comment}”`}`, "bad");
  } else {
    note(`The previous pair is saved${vote.verdict ? ` as ${vote.verdict}` : ""}.`);
    discardDraft(task);
  }
  await present(next ?? (await call("next")));
}

/** Take back the latest answer about this pair or, if there is none, the latest vote. */
async function undo() {
  if (latestAnswer()) {
    delete draftOf(task).answers[latestAnswer()];
    return showForm();
  }
  const { next, refusal } = await change("undo", state.last, {}, "Your vote is NOT withdrawn yet.");
  if (refusal) {
    note(`Not undone. ${refusal}`, "bad");
  } else {
    note("Your vote on this pair was withdrawn.");
    discardDraft(state.last);
  }
  await present(next ?? (await call("next")));
}

/** Send a change that names its pair, its images and the state that it follows, until the server answers. */
async function change(path, { key, fingerprint }, content, warning) {
  note("Saving…");
  unsaved = true;
  try {
    return { next: await call(path, { body: { key, fingerprint, revision: state.revision, ...content }, warning }) };
  } catch (error) {
    if (error instanceof Refusal) return { refusal: error.message };
    throw error;
  } finally {
    unsaved = false;
  }
}

/** Go through the worked examples from this one on, and then to the pairs. */
async function showExample(index) {
  const example = brief.examples?.[index];
  if (!example) return showPairs();
  await viewer.display(example.original, example.edited);
  byId("labels").textContent = "";
  byId("form").replaceChildren(...exampleForm(brief, index, onceSeen(() => showExample(index + 1)), onceSeen(showPairs)));
  show("example");
  startLooking();
}

async function showPairs() {
  const next = await (brief.prepared ? call("next") : call("prepared", { body: {} }));
  brief.prepared = true;
  await present(next);
}

function showGuide() {
  beforeGuide = page.dataset.view;
  show("guide");
  byId("main").scrollTop = 0;
}

function leaveGuide() {
  if (!beforeGuide) return showExample(0);
  show(beforeGuide);
  startLooking();
}

const actions = {
  enter: () => step(leaveGuide),
  e: () => step(() => showExample(0)),
  u: () => step(undo),
  b: viewer.blink,
  z: viewer.cycleZoom,
  g: () => step(showGuide),
};
for (const button of document.querySelectorAll("[data-key]")) button.onclick = actions[button.dataset.key];
byId("comment").oninput = (event) => (draftOf(task).comment = event.target.value);
listenToKeys(markBusy);
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
setInterval(() => page.dataset.view === "wait" && step(showPairs), POLL_MS);

step(async () => {
  brief = await call("brief");
  document.title = byId("title").textContent = brief.title;
  byId("who").textContent = `Round ${brief.round} · ${brief.name}`;
  byId("guidelines").innerHTML = brief.guidelines; // The server renders this Markdown with raw HTML switched off.
  await (brief.prepared ? showPairs() : showGuide());
});
