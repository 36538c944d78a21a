// Which conversation is open, and starting, changing and deleting them.

import { fill, newId, now } from "./basics.js";
import { setupOf } from "./documents.js";
import { pathTo } from "./tree.js";

/** @param {import("./types.js").App} app */
export function createConversations(app) {
  const { store, drafts, words, config } = app;
  const UNDO_SECONDS = 30;
  const BLANK_SECONDS = 86_400;
  let openId = null;
  let wantedId = null;

  const current = () => store.conversations.get(openId);
  const update = (id, fields) => store.write([{ table: "conversations", id, fields }]);
  const nameOf = (conversation) => conversation.title || conversation.opening || words.newConversation;
  const isBlank = (one) =>
    !(one.title || one.opening || one.attached?.length || one.documents?.length || one.wasSetUp || drafts.get(one.id));

  function listed() {
    const kept = [...store.conversations.values()].filter(
      (one) => !one.deleted && (one.id === openId || !isBlank(one)),
    );
    return kept.sort((a, b) => b.time - a.time);
  }

  function show(id) {
    if (openId) app.notices.clearProblem();
    openId = wantedId = id;
    drafts.set("open", id);
    app.redraw();
  }

  async function open(id) {
    wantedId = id;
    await store.load(id);
    if (wantedId === id) show(id);
  }

  // Each version on the way is marked, so that going back to an earlier one finds its branch as it was left.
  function turnTo(node) {
    const marks = pathTo(store, node.id).map(({ id }) => ({ table: "messages", id, fields: { chosen: now() } }));
    store.write([...marks, { table: "conversations", id: node.conversation, fields: { leaf: node.id } }]);
  }

  function start(setup = current() ?? config.defaults) {
    const id = newId();
    store.write([
      { table: "conversations", id, create: true, fields: { ...setupOf(setup), title: "", opening: "", time: now() } },
    ]);
    show(id);
  }

  function startNew() {
    const open = current();
    if (!open || open.opening || open.title || open.wasSetUp || open.documents?.length) start();
    app.composer.focus();
  }

  function erase(id) {
    const nodes = store.messagesOf(id).map((node) => ({ table: "messages", id: node.id, remove: true }));
    for (const key of [id, ...nodes.map((node) => node.id)]) if (drafts.get(key) !== null) drafts.set(key, null);
    store.write([{ table: "conversations", id, remove: true }, ...nodes]);
  }

  // It is only marked at first, so that Undo also works after a reload.
  function offerUndo(conversation) {
    const { id } = conversation;
    // Another tab that shows the same notice may erase it meanwhile, so this one keeps what it takes to put it back.
    const kept = store.load(id).then(() => store.messagesOf(id));
    const draft = drafts.get(id);
    const undo = async () => {
      const erased = (await kept).filter((node) => !store.messages.has(node.id));
      const fields = store.conversations.has(id) ? { deleted: 0 } : { ...conversation, deleted: 0 };
      store.write([
        { table: "conversations", id, create: true, fields },
        ...erased.map((node) => ({ table: "messages", id: node.id, create: true, fields: node })),
      ]);
      drafts.set(id, draft);
      open(id);
    };
    const onGone = () => store.load(id).then(() => store.conversations.get(id)?.deleted && erase(id));
    app.notices.toast(fill(words.deleted, { name: nameOf(conversation) }), { undo, onGone, seconds: UNDO_SECONDS });
  }

  function remove(id) {
    const conversation = store.conversations.get(id);
    app.replies.stop(store.messagesOf(id));
    if (id === openId) start();
    if (config.kiosk || isBlank(conversation)) return erase(id);
    update(id, { deleted: now() });
    offerUndo(conversation);
  }

  // What is being typed stays in the box, except on a kiosk, where the next visitor would find it.
  function clear() {
    const { id, attached } = current();
    const text = drafts.get(id);
    remove(id);
    if (config.kiosk) return;
    drafts.set(openId, text);
    update(openId, { attached });
  }

  // Another tab may delete the open one.
  function keepOneOpen() {
    if (openId && (!current() || current().deleted)) {
      const text = drafts.get(openId);
      start(current());
      drafts.set(openId, text);
    }
  }

  async function resume(preferred) {
    for (const one of store.conversations.values()) {
      if (one.deleted && now() - one.deleted < UNDO_SECONDS) offerUndo(one);
      else if (one.deleted || (isBlank(one) && now() - one.time > BLANK_SECONDS))
        store.load(one.id).then(() => erase(one.id));
    }
    const last = store.conversations.get(preferred ?? drafts.get("open"));
    const first = last && !last.deleted && !(isBlank(last) && now() - last.time > BLANK_SECONDS) ? last : listed()[0];
    if (first) await open(first.id);
    else start();
  }

  // Options chosen before the first message are work too, so they keep the conversation in the list.
  const setUp = (fields) => update(openId, { ...fields, wasSetUp: true });

  return { current, listed, nameOf, open, turnTo, update, setUp, start, startNew, remove, clear, resume, keepOneOpen };
}
