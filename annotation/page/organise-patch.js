// Bring part of the page up to date in place, so that selected text, scroll positions and loaded images stay.

const keys = new WeakMap();

/** Name a node, so that it is still recognised when its neighbours come and go. */
export function keyed(key, node) {
  keys.set(node, key);
  return node;
}

const identify = (node, index) => `${node.nodeName} ${keys.has(node) ? `key ${keys.get(node)}` : index}`;

/** Make the children of `parent` equal to `children`, which may be text. */
export function patch(parent, ...children) {
  const wanted = children.map((child) => (child instanceof Node ? child : new Text(child)));
  const present = new Map([...parent.childNodes].map((node, index) => [identify(node, index), node]));
  const nodes = wanted.map((node, index) => update(present.get(identify(node, index)), node));
  const staying = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!staying.has(node)) node.remove();
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

function update(old, node) {
  if (!old) return node;
  if (old instanceof Text) {
    updateText(old, node.data);
    return old;
  }
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patch(old, ...node.childNodes);
  return old;
}

/** Replace only the words that differ, from the end, since a selection within replaced text is lost. */
function updateText(node, data) {
  const [before, after] = [node.data, data].map((text) => text.split(/(?= )/));
  let end = node.length;
  for (let word = Math.max(before.length, after.length) - 1; word >= 0; word--) {
    const [old, fresh] = [before[word] ?? "", after[word] ?? ""];
    end -= old.length;
    if (old !== fresh) node.replaceData(end, old.length, fresh);
  }
}
