// The conversation tree, and its way to and from the stored form.

import assert from "node:assert/strict";
import { test } from "node:test";
import { changesFor, documentOf, requestOf } from "../../workbench/web/tabs/chat/scripts/documents.js";
import { createStore } from "../../workbench/web/tabs/chat/scripts/store.js";
import { contentOf, pathTo, picturesOf, textOf, treeOf } from "../../workbench/web/tabs/chat/scripts/tree.js";

const emptyStore = () => createStore({ lasting: false, onChange() {}, onTrouble: assert.fail });
const ids = (nodes) => nodes.map((node) => node.id);

// The first answer was retried, and later the question was edited. The rows are out of order, as the disk gives them.
function branchedStore() {
  const store = emptyStore();
  const rows = [
    ["retried", "question", 4],
    ["edited", "", 5],
    ["answer", "question", 2],
    ["question", "", 1],
    ["thanks", "answer", 3],
    ["elsewhere", "", 6, "other"],
  ];
  for (const [id, parent, time, conversation = "ours"] of rows) {
    const message = { role: parent === "question" ? "assistant" : "user", content: id };
    store.write([{ table: "messages", id, create: true, fields: { conversation, parent, time, message } }]);
  }
  return store;
}

const shown = (leaf) => ids(treeOf(branchedStore(), { id: "ours", leaf }).path);

test("the path runs from the first message to the remembered leaf", () => {
  assert.deepEqual(shown("thanks"), ["question", "answer", "thanks"]);
  assert.deepEqual(shown("retried"), ["question", "retried"]);
});

test("beyond the leaf, the path follows the newest version", () => {
  assert.deepEqual(shown("question"), ["question", "retried"]);
  assert.deepEqual(shown("answer"), ["question", "answer", "thanks"]);
});

test("a leaf that is gone leads to the newest first message of the same conversation", () => {
  assert.deepEqual(shown("gone"), ["edited"]);
  assert.deepEqual(shown(undefined), ["edited"]);
});

test("versions are listed oldest first", () => {
  const { after } = treeOf(branchedStore(), { id: "ours" });
  assert.deepEqual(ids(after("")), ["question", "edited"]);
  assert.deepEqual(ids(after("question")), ["answer", "retried"]);
  assert.deepEqual(after("thanks"), []);
});

test("an empty conversation has an empty path", () => {
  assert.deepEqual(treeOf(branchedStore(), { id: "new" }).path, []);
  assert.deepEqual(pathTo(branchedStore(), ""), []);
});

test("content is plain text unless it has pictures, which come first", () => {
  assert.equal(contentOf("Hello", []), "Hello");
  const picture = { type: "image_url", image_url: { url: "data:a" } };
  assert.deepEqual(contentOf("", ["data:a"]), [picture]);
  const content = contentOf("Hello", ["data:a"]);
  assert.deepEqual(content, [picture, { type: "text", text: "Hello" }]);
  assert.deepEqual([textOf({ content }), picturesOf({ content })], ["Hello", ["data:a"]]);
  assert.deepEqual([textOf({ content: null }), picturesOf({ content: "Hello" })], ["", []]);
});

test("an export keeps every branch, and importing it gives the same tree", () => {
  const conversation = { id: "ours", leaf: "retried", title: "Branches", tools: "" };
  const saved = documentOf(branchedStore(), conversation, (node) => node.message);
  assert.deepEqual(saved.messages.map(textOf), ["question", "retried"]);
  assert.deepEqual(
    saved.branches.map(({ after, message }) => `${textOf(message)} after ${after}`),
    ["edited after 0", "answer after 1", "thanks after 4"],
  );
  const store = emptyStore();
  store.write(changesFor(saved, "copy"));
  assert.deepEqual(
    documentOf(store, store.conversations.get("copy"), (node) => node.message),
    saved,
  );
});

test("a request leaves out the probabilities", () => {
  const message = { role: "assistant", content: "Hi", content_pieces: [1], reasoning_pieces: [2] };
  assert.deepEqual(requestOf({}, [{ message }]).messages, [{ role: "assistant", content: "Hi" }]);
});
