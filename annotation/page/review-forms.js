// What stands beside the images. A button with `data-key` is pressed by that key too.

import { element, text } from "./shared.js";

function button(key, label, className, onclick) {
  const node = element("button", { className, onclick }, text("kbd", key), ` ${label}`);
  node.dataset.key = key.toLowerCase();
  return node;
}

/** Round 1: one key casts the vote, with or without a reason. */
export function verdictForm(brief, cast) {
  const reject = (reason) => () => cast({ verdict: "incorrect", reason });
  const reasons = brief.reasons.map((reason, index) => button(String(index + 1), reason, "", reject(reason)));
  return [
    text("h2", brief.question),
    element("ul", { className: "traits" }, ...brief.attributes.map((name) => text("li", name))),
    element(
      "div",
      { className: "choices" },
      button("X", "Incorrect", "incorrect", reject("")),
      button("C", "Correct", "correct", () => cast({ verdict: "correct" })),
    ),
    ...(reasons.length ? [text("p", "Or incorrect, with a reason:", "soft")] : []),
    element("div", { className: "reasons" }, ...reasons),
  ];
}

/** Round 2's questions about a task: each about the edit, then about the original where it has no label. */
export function questionsFor(brief, task) {
  const unlabelled = brief.questions.filter(({ name }) => task.paired && !Object.hasOwn(task.labels, name));
  const aboutOriginal = (q) => ({ ...q, name: `original_${q.name}`, text: `In the original: ${q.text}` });
  return [...brief.questions, ...unlabelled.map(aboutOriginal)];
}

/** A row for each question. The number keys answer the `current` one. */
function questionRows(questions, answers, current, choose) {
  return questions.map((question) => {
    const options = question.options.map((option, index) => {
      const node = button(String(index + 1), option, "", () => choose(question.name, option));
      node.ariaPressed = String(answers[question.name] === option);
      if (question !== current) delete node.dataset.key;
      return node;
    });
    const className = question === current ? "question current" : "question";
    return element("div", { className }, text("p", question.text), element("div", { className: "choices" }, ...options));
  });
}

/** Round 2. The answers of an undone vote, `earlier`, stay marked and can be saved again with any changes. */
export function questionsForm(questions, answers, earlier, choose, cast) {
  const current = questions.find(({ name }) => !Object.hasOwn(answers, name));
  const marked = { ...earlier, ...answers };
  const form = [text("h2", "Describe the edit"), ...questionRows(questions, marked, current, choose)];
  if (!questions.every(({ name }) => Object.hasOwn(marked, name))) return form;
  const all = Object.fromEntries(questions.map(({ name }) => [name, marked[name]]));
  return [...form, button("Enter", "Save these answers", "main", () => cast({ answers: all }))];
}

export function exampleForm(brief, index, next, leave) {
  const { answers, note } = brief.examples[index];
  return [
    text("h2", `Worked example ${index + 1} of ${brief.examples.length}`),
    text("p", note),
    ...questionRows(brief.questions, answers, null, () => {}),
    button("Enter", "Continue", "main", next),
    ...(brief.prepared ? [button("Q", "Back to the pairs", "", leave)] : []),
  ];
}
