// Export and import. Export needs no server, so it also works when that is gone or the store is full.

import { fill, newId } from "./basics.js";
import { CONVERSATION_FORM, changesFor, documentOf, setupOf } from "./documents.js";
import { h } from "./dom.js";

/** @param {import("./types.js").App} app */
export function createFiles(app) {
  const { store, words } = app;
  const COLLECTION_FORM = { format: "workbench-conversations", version: 1 };

  function download(name, content) {
    const href = URL.createObjectURL(new Blob([JSON.stringify(content, null, 1)], { type: "application/json" }));
    h("a", { href, download: `${name}.json` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  async function exportOne(id) {
    await store.load(id);
    const conversation = store.conversations.get(id);
    download(conversation.title || "conversation", documentOf(store, conversation, app.replies.messageToExport));
  }

  async function exportAll() {
    await store.loadAll();
    const kept = app.conversations.listed().filter((one) => one.opening || one.title || one.wasSetUp);
    const presets = [...store.presets.values()].map((preset) => ({ name: preset.id, ...setupOf(preset) }));
    download("conversations", {
      ...COLLECTION_FORM,
      conversations: kept.map((one) => documentOf(store, one, app.replies.messageToExport)),
      presets,
    });
  }

  async function checked(body) {
    const answer = await app.server.call("POST", "import", { body });
    if (!answer || answer.problem) throw new Error(answer?.problem ?? words.unreachable);
    return answer;
  }

  // Words and pictures in the form that this page writes. They are most of a large file, and the server need not see them.
  function hasOwnContent(message) {
    const isOwn = (part) =>
      part?.image_url ? /^data:image\//.test(part.image_url.url) : typeof part?.text === "string";
    return (
      typeof message?.content === "string" ||
      (message?.role === "user" && Array.isArray(message.content) && message.content.every(isOwn))
    );
  }

  // Whatever was exported opens again, also past the server's limit for a request: its outline is checked, then its messages.
  async function checkedInParts(saved) {
    if (!Array.isArray(saved?.messages) || app.server.fits(saved)) return checked(saved);
    const blank = { role: "user", content: "" };
    const branches = [saved.branches ?? []].flat();
    const outline = await checked({
      ...saved,
      messages: saved.messages.map(() => blank),
      branches: branches.map((one) => ({ ...one, message: blank })),
    });
    const given = [...saved.messages, ...branches.map((one) => one.message ?? null)];
    const answers = [];
    for (const part of app.server.inParts(
      given.map((message) => (hasOwnContent(message) ? { ...message, content: "" } : message)),
    )) {
      answers.push((await checked(part)).messages);
    }
    const whole = answers
      .flat()
      .map((message, index) => (hasOwnContent(given[index]) ? { ...message, content: given[index].content } : message));
    const messages = whole.splice(0, saved.messages.length);
    return {
      ...outline,
      messages,
      branches: outline.branches?.map((one, index) => ({ ...one, message: whole[index] })),
    };
  }

  async function read(file) {
    // A model's file, picked by mistake, must not be read whole.
    const mayBeOurs = (await file.slice(0, 64).text()).trimStart().startsWith("{");
    const parsed = mayBeOurs ? await new Response(file).json().catch(() => null) : null;
    if (parsed?.format === CONVERSATION_FORM.format) return { documents: [await checkedInParts(parsed)], presets: [] };
    if (parsed?.format === COLLECTION_FORM.format && Array.isArray(parsed.conversations)) return readCollection(parsed);
    if (!app.server.fits(file)) throw new Error(words.fileTooLarge);
    return { documents: [await checked(file)], presets: [] };
  }

  async function readCollection(parsed) {
    if (parsed.version > COLLECTION_FORM.version) throw new Error(words.newerFile);
    const found = { documents: [], presets: [] };
    for (const conversation of parsed.conversations) found.documents.push(await checkedInParts(conversation));
    for (const preset of [parsed.presets ?? []].flat().filter((one) => one?.name)) {
      found.presets.push({
        id: String(preset.name),
        fields: setupOf(await checked({ ...preset, ...CONVERSATION_FORM })),
      });
    }
    return found;
  }

  // It only adds: no conversation or preset that is here changes.
  async function importFiles(files) {
    app.notices.clearProblem();
    for (const file of files) {
      try {
        const { documents, presets } = await read(file);
        const ids = documents.map(newId);
        const added = presets
          .filter(({ id }) => !store.presets.has(id))
          .map((preset) => ({ table: "presets", create: true, ...preset }));
        store.write([...documents.flatMap((saved, index) => changesFor(saved, ids[index])), ...added]);
        if (ids.length) await app.conversations.open(ids[0]);
        if (ids.length !== 1) app.notices.toast(fill(words.imported, { count: ids.length }));
      } catch (error) {
        app.notices.problem(fill(words.notImported, { name: file.name, reason: error.message }));
      }
    }
  }

  function pick() {
    const input = h("input", { type: "file", multiple: true, onchange: () => importFiles([...input.files]) });
    input.click();
  }

  // The first release kept one conversation under this key. It stays there until it is safely in the store.
  async function adoptEarlier() {
    const KEY = "workbench-conversation";
    const text = await Promise.resolve()
      .then(() => localStorage.getItem(KEY))
      .catch(() => null); // storage may be forbidden
    if (!text) return null;
    const id = `earlier-${text.length}`; // the same in two tabs that open at once
    try {
      const {
        documents: [saved],
      } = await read(new Blob([text]));
      if (store.conversations.has(id) || (await store.write(changesFor(saved, id)))) localStorage.removeItem(KEY);
      return id;
    } catch (error) {
      app.notices.problem(error.message);
      return null;
    }
  }

  return { exportOne, exportAll, pick, adoptEarlier };
}
