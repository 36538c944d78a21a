// Asking, and following each reply to its end. A reply's node is saved before the server hears of it, with `pending`
// set, and its id is the server's key. So any tab, now or after a reload, can start it or pick it up.

import { newId, now, sleep } from "./basics.js";
import { openingOf, requestOf } from "./documents.js";
import { pathTo } from "./tree.js";

/** @param {import("./types.js").App} app */
export function createReplies(app) {
  const { store, drafts, words } = app;
  const SAVE_SECONDS = 3;
  const followed = new Set();
  const onScreen = new Map(); // a running reply is saved only every few seconds

  const change = (id, fields) => ({ table: "messages", id, fields, whilePending: true });
  const isQueued = (node) => pathTo(store, node.parent).some((earlier) => earlier.pending);

  // Adds `messages` after the node `parent`, and a reply after them. If the server refuses, they are taken out again,
  // and go back to where they were typed: the draft `typedIn`, or else the message box.
  function ask(parent, messages, typedIn = null) {
    const conversation = app.conversations.current();
    const nodes = [];
    for (const message of [...messages, { role: "assistant", content: "" }]) {
      nodes.push({
        id: newId(),
        conversation: conversation.id,
        parent: nodes.at(-1)?.id ?? parent,
        time: now(),
        message,
      });
    }
    const sent = { tab: drafts.tab, ids: nodes.map((node) => node.id), leaf: conversation.leaf, typedIn };
    Object.assign(nodes.at(-1), { pending: 1, sent });
    const fields = { leaf: nodes.at(-1).id, time: now(), opening: conversation.opening || openingOf(messages[0]) };
    store.write([
      ...nodes.map((node) => ({ table: "messages", id: node.id, create: true, fields: node })),
      { table: "conversations", id: conversation.id, fields },
    ]);
    app.notices.clearProblem();
    app.transcript.toEnd();
  }

  function stop(nodes) {
    const running = nodes.filter((node) => node.pending);
    if (running.length) store.write(running.map((node) => change(node.id, { stop: true })));
    for (const node of running) app.server.call("DELETE", "reply", { key: node.id });
  }

  const end = (id, message) => store.write([change(id, { message, pending: 0, sent: null })]);

  function takeBack(node, { problem, option }) {
    const { ids, leaf, typedIn } = node.sent;
    const [first, ...rest] = ids.map((id) => store.messages.get(id));
    const all = store.messagesOf(node.conversation);
    const queued = all.filter((other) => other.parent === node.id);
    const fields = { leaf, ...(all.length === ids.length && { opening: "" }) };
    store.write([
      ...ids.map((id) => ({ table: "messages", id, remove: true })),
      ...queued.map(({ id }) => ({ table: "messages", id, fields: { parent: first.parent } })),
      { table: "conversations", id: node.conversation, fields },
    ]);
    if (typedIn) drafts.set(typedIn.key, typedIn.value);
    else if (rest.length) app.composer.giveBack(node.conversation, first.message);
    app.notices.problem(problem);
    app.options.showMistake(option, problem);
  }

  async function follow(id) {
    let { message } = store.messages.get(id);
    let savedAt = now();
    await store.load(store.messages.get(id).conversation);
    for (let wait = false; store.messages.get(id)?.pending; wait = true) {
      const node = store.messages.get(id);
      const isShown = app.transcript.shows(id) && !document.hidden;
      if (isQueued(node) && !node.stop) {
        await sleep(100);
        continue;
      }
      const frame = await nextFrame(node, wait && isShown);
      if (!store.messages.get(id)?.pending) break;
      if (!frame && !node.stop) {
        store.write([change(id, { message })], { quiet: true });
        app.setOnline(false);
        await sleep(1000);
      } else if (!frame || frame.unknown) {
        end(id, { ...message, error: node.stop ? words.cancelled : words.forgotten });
      } else if (frame.problem) {
        // Only the tab that sent it can give the words back. If that one is gone, they stay where they are.
        const isOurs = node.sent.tab === drafts.tab && !message.content && !message.reasoning;
        if (isOurs) takeBack(node, frame);
        else await sleep(3000).then(() => end(id, { ...message, error: frame.problem }));
      } else {
        ({ message } = frame);
        onScreen.set(id, message);
        app.setOnline(true);
        app.transcript.showFrame(id, frame);
        if (frame.ended) end(id, message);
        else if (!node.started || now() - savedAt > SAVE_SECONDS) {
          savedAt = now();
          store.write([change(id, { message, started: true })], { quiet: true }); // in case the server dies
        }
        if (!frame.ended && !isShown) await sleep(1000);
      }
    }
    if (!store.messages.has(id)) app.server.call("DELETE", "reply", { key: id });
  }

  async function nextFrame(node, wait) {
    const { call } = app.server;
    if (node.stop) return call("DELETE", "reply", { key: node.id });
    if (node.started) return call("GET", `reply?wait=${wait}`, { key: node.id });
    await app.loadRequested;
    const body = requestOf(store.conversations.get(node.conversation), pathTo(store, node.parent));
    return call("POST", "reply", { key: node.id, body });
  }

  function followAll() {
    for (const { id, pending } of store.messages.values()) {
      if (!pending || followed.has(id)) continue;
      followed.add(id);
      follow(id).finally(() => {
        followed.delete(id);
        onScreen.delete(id);
      });
    }
  }

  const messageToExport = (node) =>
    node.pending ? { ...(onScreen.get(node.id) ?? node.message), error: words.exportedEarly } : node.message;

  return { messageToExport, ask, stop, followAll, isQueued, anyUnderWay: () => followed.size > 0 };
}
