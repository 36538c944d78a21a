// A conversation is a tree of nodes, each with one message. Edit and Retry add a sibling.

export function treeOf(store, conversation) {
  const children = new Map();
  for (const node of store.messagesOf(conversation.id).sort((a, b) => a.time - b.time)) {
    children.set(node.parent, [...(children.get(node.parent) ?? []), node]);
  }
  const after = (id) => children.get(id) ?? [];
  // Turns that another tab added lie beyond the remembered leaf.
  let leaf = store.messages.has(conversation.leaf) ? conversation.leaf : "";
  while (after(leaf).length) leaf = after(leaf).at(-1).id;
  return { after, path: pathTo(store, leaf) };
}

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
