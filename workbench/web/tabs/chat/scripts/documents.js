// Between the store's records and the stored form of a conversation, which files and the server use.

import { newId, now } from "./basics.js";
import { textOf, treeOf } from "./tree.js";

export const CONVERSATION_FORM = { format: "workbench-conversation", version: 2 };

/**
 * What a preset holds, and what a new conversation takes over from the open one.
 * @returns {import("./types.js").Setup}
 */
export function setupOf({ system = "", reply_format = {}, tools = "", options = {} }) {
  return { system, reply_format, tools: typeof tools === "string" ? tools : JSON.stringify(tools, null, 2), options };
}

// For a request, which has no use for the replies' probabilities and sources.
export function requestOf(conversation, path) {
  const messages = path.map(({ message: { content_pieces, reasoning_pieces, verdict, ...rest } }) => rest);
  return { ...CONVERSATION_FORM, ...setupOf(conversation), documents: conversation.documents, messages };
}

export function documentOf(store, conversation, messageOf) {
  const { path, after } = treeOf(store, conversation);
  const numbers = new Map(["", ...path.map((node) => node.id)].map((id, number) => [id, number]));
  const dated = (node) => ({ ...messageOf(node), time: node.time });
  const branches = [];
  for (const [id, number] of numbers) {
    // it grows as it is walked
    for (const node of after(id).filter((child) => !numbers.has(child.id))) {
      numbers.set(node.id, numbers.size);
      branches.push({ after: number, message: dated(node) });
    }
  }
  const setup = { ...setupOf(conversation), tools: toolList(conversation.tools), documents: conversation.documents };
  return { ...CONVERSATION_FORM, title: conversation.title, ...setup, messages: path.map(dated), branches };
}

// Other programs read a list. Text with a mistake in it stays as it was typed.
function toolList(typed) {
  try {
    const parsed = JSON.parse(typed.trim() || "[]");
    return [parsed.tools ?? parsed].flat();
  } catch {
    return typed;
  }
}

// The changes that add a document, as the server has checked it, to the store.
export function changesFor(saved, id) {
  const shown = saved.messages.map((message, after) => ({ after, message }));
  const all = [...shown, ...(saved.branches ?? [])];
  const ids = ["", ...all.map(newId)];
  const chosen = (index) => (index < shown.length ? now() : 0);
  const nodes = all.map(({ after, message }, index) => ({
    table: "messages",
    id: ids[index + 1],
    create: true,
    fields: { conversation: id, parent: ids[after], time: message.time ?? now(), chosen: chosen(index), message },
  }));
  const opening = openingOf(saved.messages.find((message) => message.role === "user") ?? saved.messages[0]);
  const time = nodes.reduce((latest, node) => Math.max(latest, node.fields.time), 0) || now();
  const wasSetUp = Boolean(saved.system || saved.options || saved.reply_format || saved.tools);
  const fields = { ...setupOf(saved), title: saved.title ?? "", opening, time, leaf: ids[shown.length], wasSetUp };
  if (saved.documents) Object.assign(fields, { documents: saved.documents });
  return [{ table: "conversations", id, create: true, fields }, ...nodes];
}

// The start of the first message, which names a conversation until it is renamed.
export const openingOf = (message) =>
  message ? [...textOf(message).trim().replace(/\s+/g, " ")].slice(0, 80).join("") || "…" : "";
