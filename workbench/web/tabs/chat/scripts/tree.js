// A conversation is a tree of nodes, each with one message. Edit and Retry add a sibling.

export function treeOf(store, conversation) {
  const children = new Map();
  for (const node of store.messagesOf(conversation.id).sort((a, b) => a.time - b.time)) {
    children.set(node.parent, [...(children.get(node.parent) ?? []), node]);
  }
  const after = (id) => children.get(id) ?? [];
  // Beyond the remembered leaf lie another tab's turns, or a branch to which the reader has come back.
  let leaf = store.messages.has(conversation.leaf) ? conversation.leaf : "";
  while (after(leaf).length) leaf = lastSeen(after(leaf)).id;
  return { after, path: pathTo(store, leaf) };
}

const seenAt = (node) => Math.max(node.time, node.chosen ?? 0);
const lastSeen = (versions) => versions.reduce((last, node) => (seenAt(node) >= seenAt(last) ? node : last));

/** @returns {import("./types.js").MessageNode[]} */
export function pathTo(store, id) {
  const path = [];
  for (let node = store.messages.get(id); node; node = store.messages.get(node.parent)) path.push(node);
  return path.reverse();
}

const partsOf = ({ content }) => (Array.isArray(content) ? content : [{ type: "text", text: content }]);
export const textOf = (message) =>
  partsOf(message)
    .map((part) => part.text ?? "")
    .join("");
export const picturesOf = (message) =>
  partsOf(message)
    .filter((part) => part.image_url)
    .map((part) => part.image_url.url);

export function contentOf(text, pictures) {
  const parts = pictures.map((url) => ({ type: "image_url", image_url: { url } }));
  return pictures.length ? [...parts, ...(text ? [{ type: "text", text }] : [])] : text;
}
