// The store, on an IndexedDB that lives in memory. Each store stands for one tab of a browser.

import assert from "node:assert/strict";
import { test } from "node:test";
import { IDBDatabase, IDBFactory } from "fake-indexeddb";
import { createStore } from "../../workbench/web/tabs/chat/scripts/store.js";

// Gives a function that opens a tab, and one that delivers what the tabs have told each other since.
function newBrowser() {
  const channels = [];
  const waiting = [];
  globalThis.indexedDB = new IDBFactory();
  globalThis.BroadcastChannel = class {
    constructor() {
      channels.push(this);
    }
    postMessage(data) {
      for (const other of channels) if (other !== this) waiting.push([other, structuredClone(data)]);
    }
  };
  async function openTab(lasting = true) {
    const seen = { redraws: 0, troubles: [] };
    const store = createStore({
      lasting,
      onChange: () => seen.redraws++,
      onTrouble: (kind) => seen.troubles.push(kind),
    });
    await store.open();
    return { ...store, seen };
  }
  function deliver() {
    for (const [channel, data] of waiting.splice(0)) channel.onmessage({ data });
  }
  return { openTab, deliver };
}

const create = (table, id, fields) => ({ table, id, fields, create: true });
const conversation = (id, fields) => create("conversations", id, fields);

test("after a reload, messages are read only on demand, except for replies under way", async () => {
  const { openTab } = newBrowser();
  const changes = [
    conversation("a", { title: "Kept" }),
    create("presets", "terse", { system: "Be brief." }),
    create("messages", "question", { conversation: "a" }),
    create("messages", "reply", { conversation: "a", pending: 1 }),
    create("messages", "elsewhere", { conversation: "b" }),
  ];
  assert.equal(await (await openTab()).write(changes), true);
  const reloaded = await openTab();
  assert.deepEqual(reloaded.conversations.get("a"), { id: "a", title: "Kept" });
  assert.deepEqual(reloaded.presets.get("terse"), { id: "terse", system: "Be brief." });
  assert.deepEqual([...reloaded.messages.keys()], ["reply"]);
  await reloaded.load("a");
  assert.deepEqual([...reloaded.messages.keys()], ["reply", "question"]);
});

test("two tabs that change different fields keep both changes", async () => {
  const { openTab, deliver } = newBrowser();
  await (await openTab()).write([conversation("a", { title: "", system: "" })]);
  const [one, other] = [await openTab(), await openTab()];
  await one.write([{ table: "conversations", id: "a", fields: { title: "Named" } }]);
  await other.write([{ table: "conversations", id: "a", fields: { system: "Be brief." } }]);
  deliver();
  for (const tab of [one, other, await openTab()]) {
    assert.deepEqual(tab.conversations.get("a"), { id: "a", title: "Named", system: "Be brief." });
  }
});

test("a late change does not bring back what another tab removed", async () => {
  const { openTab } = newBrowser();
  const one = await openTab();
  await one.write([conversation("a", {})]);
  await (await openTab()).write([{ table: "conversations", id: "a", remove: true }]);
  await one.write([{ table: "conversations", id: "a", fields: { title: "Late" } }]);
  assert.equal((await openTab()).conversations.size, 0);
});

test("a late frame does not overwrite a reply that has ended", async () => {
  const { openTab } = newBrowser();
  const frame = (fields) => [{ table: "messages", id: "reply", fields, whilePending: true }];
  const one = await openTab();
  await one.write([create("messages", "reply", { conversation: "a", pending: 1 })]);
  await (await openTab()).write(frame({ message: "Whole", pending: 0 }));
  await one.write(frame({ message: "Wh" }));
  const reloaded = await openTab();
  await reloaded.load("a");
  assert.equal(reloaded.messages.get("reply").message, "Whole");
});

test("a quiet change reaches other tabs and redraws none", async () => {
  const { openTab, deliver } = newBrowser();
  const [one, other] = [await openTab(), await openTab()];
  await one.write([conversation("a", {})], { quiet: true });
  deliver();
  assert.deepEqual([one.seen.redraws, other.seen.redraws, other.conversations.size], [0, 0, 1]);
  await one.write([conversation("b", {})]);
  deliver();
  assert.deepEqual([one.seen.redraws, other.seen.redraws], [1, 1]);
});

test("what a full disk refused stays in memory, and is saved once there is room", async (t) => {
  const { openTab } = newBrowser();
  const tab = await openTab();
  const full = t.mock.method(IDBDatabase.prototype, "transaction", () => {
    throw new DOMException("", "QuotaExceededError");
  });
  assert.equal(await tab.write([conversation("a", { title: "Refused" })]), false);
  assert.deepEqual([tab.seen.troubles, tab.holdsUnsaved(), tab.conversations.size], [["full"], true, 1]);
  full.mock.restore();
  await tab.write([conversation("b", {})]);
  assert.deepEqual([tab.seen.troubles, tab.holdsUnsaved()], [["full", null], false]);
  assert.equal((await openTab()).conversations.get("a").title, "Refused");
});

test("a browser that forbids storage is reported, and the store works in memory", async (t) => {
  const { openTab } = newBrowser();
  t.mock.method(indexedDB, "open", () => {
    throw new DOMException("", "SecurityError");
  });
  const tab = await openTab();
  assert.equal(await tab.write([conversation("a", {})]), false);
  assert.deepEqual([tab.seen.troubles, tab.conversations.size], [["forbidden"], 1]);
});

test("a kiosk's store leaves nothing behind", async () => {
  const { openTab } = newBrowser();
  const kiosk = await openTab(false);
  await kiosk.write([conversation("a", {})]);
  assert.equal(kiosk.conversations.size, 1);
  assert.deepEqual(await indexedDB.databases(), []);
});
