// Export and import. Export needs no server, so it also works when that is gone or the store is full.
function createFiles(app) {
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
    download(conversation.title || "conversation", documentOf(store, conversation));
  }

  async function exportAll() {
    await store.loadAll();
    const kept = app.conversations.listed().filter((one) => one.opening || one.title || one.wasSetUp);
    const presets = [...store.presets.values()].map((preset) => ({ name: preset.id, ...setupOf(preset) }));
    download("conversations", { ...COLLECTION_FORM, conversations: kept.map((one) => documentOf(store, one)), presets });
  }

  async function checked(body) {
    const answer = await app.server.call("POST", "import", { body });
    if (!answer || answer.problem) throw new Error(answer?.problem ?? words.unreachable);
    return answer;
  }

  // A collection goes to the server one conversation at a time, since the whole may be past its limit.
  async function read(file) {
    const parsed = await new Response(file).json().catch(() => null);
    if (parsed?.format !== COLLECTION_FORM.format || !Array.isArray(parsed.conversations)) return { documents: [await checked(file)], presets: [] };
    if (parsed.version > COLLECTION_FORM.version) throw new Error(words.newerFile);
    const found = { documents: [], presets: [] };
    for (const conversation of parsed.conversations) found.documents.push(await checked(conversation));
    for (const preset of [parsed.presets ?? []].flat().filter((one) => one?.name)) {
      found.presets.push({ id: String(preset.name), fields: setupOf(await checked({ ...preset, ...CONVERSATION_FORM })) });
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
        const added = presets.filter(({ id }) => !store.presets.has(id)).map((preset) => ({ table: "presets", create: true, ...preset }));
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

  // Earlier releases kept one conversation under this key. It stays there until it is safely in the store.
  async function adoptEarlier() {
    const KEY = "workbench-conversation";
    const text = await earlierText(KEY).catch(() => null);
    if (!text) return null;
    const id = `earlier-${text.length}`; // the same in two tabs that open at once
    try {
      const saved = await checked(new Blob([text]));
      if (!store.conversations.has(id) && !(await store.write(changesFor(saved, id)))) return id;
      localStorage.removeItem(KEY);
      indexedDB.deleteDatabase(KEY);
      return id;
    } catch (error) {
      app.notices.problem(error.message);
      return null;
    }
  }

  // One with pictures left only a mark in localStorage.
  async function earlierText(key) {
    const text = localStorage.getItem(key);
    if (text !== "in IndexedDB") return text;
    const database = await outcome(indexedDB.open(key));
    return outcome(database.transaction(key).objectStore(key).get(key)).finally(() => database.close());
  }

  return { exportOne, exportAll, pick, adoptEarlier };
}
