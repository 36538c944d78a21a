// The conversations, their messages and the presets: in memory, in IndexedDB, and in step with other tabs.
//
// A change names one record and only the fields that it sets, so two tabs never write over each other's work:
//   { table, id, fields }     sets fields of a record that exists; with `create`, also of one that does not
//   { table, id, remove }     removes it
// With `whilePending`, it is dropped if the reply has ended meanwhile.

export function createStore({ lasting, onChange, onTrouble }) {
  const NAME = "workbench-chat";
  const VERSION = 1;
  const tables = {
    conversations: new Map(),
    /** @type {Map<string, import("./types.js").MessageNode>} */
    messages: new Map(),
    presets: new Map(),
  };
  const channel = lasting ? new BroadcastChannel(NAME) : null;
  const loaded = new Map();
  const unsaved = new Map();
  let database = null;

  function changed(record, change) {
    if (change.remove) return undefined;
    if (!(record || change.create) || (change.whilePending && !record.pending)) return record;
    return { ...record, ...change.fields, id: change.id };
  }

  function remember(changes) {
    for (const change of changes) {
      const table = tables[change.table];
      const record = changed(table.get(change.id), change);
      if (record) table.set(change.id, record);
      else table.delete(change.id);
    }
  }

  // All of the changes or none. A record may be named only once.
  function commit(changes) {
    return new Promise((done, fail) => {
      const transaction = database.transaction(Object.keys(tables), "readwrite");
      transaction.oncomplete = done;
      transaction.onabort = () => fail(transaction.error);
      for (const change of changes) {
        const table = transaction.objectStore(change.table);
        table.get(change.id).onsuccess = ({ target }) => {
          const record = changed(target.result, change);
          if (record) table.put(record);
          else table.delete(change.id);
        };
      }
    });
  }

  async function save(changes, quiet) {
    try {
      await commit(changes);
    } catch (error) {
      for (const { table, id } of changes) unsaved.set(`${table} ${id}`, { table, id });
      onTrouble(error?.name === "QuotaExceededError" ? "full" : "forbidden");
      return false;
    }
    channel.postMessage({ changes, quiet });
    return true;
  }

  // What could not be saved is tried again after each write that could, since that may have made room.
  async function saveTheRest() {
    const changes = [...unsaved.values()].map(({ table, id }) => {
      const fields = tables[table].get(id);
      return { table, id, fields, create: true, remove: !fields };
    });
    unsaved.clear();
    if (changes.length && (await save(changes)) && !unsaved.size) onTrouble(null);
  }

  // A quiet change draws nothing. Resolves to whether it reached the disk.
  async function write(changes, { quiet = false } = {}) {
    remember(changes);
    if (!quiet) onChange();
    if (!database || !(await save(changes, quiet))) return false;
    await saveTheRest();
    return true;
  }

  async function fetchInto(table, query) {
    if (!database) return;
    for (const record of await outcome(query(database.transaction(table).objectStore(table)))) {
      if (!tables[table].has(record.id) && !unsaved.has(`${table} ${record.id}`)) tables[table].set(record.id, record);
    }
  }

  // Messages may hold pictures, so a conversation's are read only when it is needed.
  function load(conversation) {
    if (!loaded.has(conversation))
      loaded.set(
        conversation,
        fetchInto("messages", (all) => all.index("conversation").getAll(conversation)),
      );
    return loaded.get(conversation);
  }

  async function open() {
    if (!lasting) return;
    try {
      const opening = indexedDB.open(NAME, VERSION);
      opening.onupgradeneeded = () => {
        const create = (table) => opening.result.createObjectStore(table, { keyPath: "id" });
        const [, messages] = Object.keys(tables).map(create);
        messages.createIndex("conversation", "conversation");
        messages.createIndex("pending", "pending");
      };
      database = await outcome(opening);
      database.onversionchange = () => database.close();
      await Promise.all([
        fetchInto("conversations", (all) => all.getAll()),
        fetchInto("presets", (all) => all.getAll()),
        fetchInto("messages", (all) => all.index("pending").getAll(1)),
      ]);
    } catch {
      database = null;
      onTrouble("forbidden");
    }
    channel.onmessage = ({ data }) => {
      remember(data.changes);
      if (!data.quiet) onChange();
    };
  }

  return {
    ...tables,
    open,
    load,
    write,
    loadAll: () => Promise.all([...tables.conversations.keys()].map(load)),
    messagesOf: (conversation) => [...tables.messages.values()].filter((node) => node.conversation === conversation),
    holdsUnsaved: () => unsaved.size > 0,
  };
}

function outcome(request) {
  return new Promise((done, fail) => {
    request.onsuccess = () => done(request.result);
    request.onerror = () => fail(request.error);
  });
}
