// A conversation is a tree of nodes, { id, conversation, parent, time, message }. Edit and Retry add a sibling.
// `message` has the stored form that chat/conversation.py reads. The first messages have the parent "".
function treeOf(store, conversation) {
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

function pathTo(store, id) {
  const path = [];
  for (let node = store.messages.get(id); node; node = store.messages.get(node.parent)) path.push(node);
  return path.reverse();
}

const partsOf = ({ content }) => (Array.isArray(content) ? content : [{ type: "text", text: content }]);
const textOf = (message) => partsOf(message).map((part) => part.text ?? "").join("");
const picturesOf = (message) => partsOf(message).filter((part) => part.image_url).map((part) => part.image_url.url);

function contentOf(text, pictures) {
  const parts = pictures.map((url) => ({ type: "image_url", image_url: { url } }));
  return pictures.length ? [...parts, ...(text ? [{ type: "text", text }] : [])] : text;
}
