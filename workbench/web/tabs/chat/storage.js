// The conversation in the browser: `read()` and `write(text)`. localStorage holds a few megabytes, so a conversation
// that has pictures goes to IndexedDB, and leaves only a mark there.
const KEY = "workbench-conversation";
const MARK = "in IndexedDB";

const outcome = (request) => new Promise((done, fail) => {
  request.onsuccess = () => done(request.result);
  request.onerror = () => fail(request.error);
});

async function inDatabase(use) {
  const opening = indexedDB.open(KEY);
  opening.onupgradeneeded = () => opening.result.createObjectStore(KEY);
  const database = await outcome(opening);
  const request = use(database.transaction(KEY, "readwrite").objectStore(KEY));
  request.transaction.commit();
  database.close();
  return outcome(request);
}

// Storage can be full or forbidden, as in an embedded Space; the conversation then lasts until a reload.
async function read() {
  try {
    const text = localStorage.getItem(KEY);
    return (text === MARK ? await inDatabase((store) => store.get(KEY)) : text) ?? "";
  } catch {
    return "";
  }
}

async function write(text) {
  if (!text) return;
  try {
    const hasPictures = text.includes('"type": "image_url"');
    const hadPictures = localStorage.getItem(KEY) === MARK;
    localStorage.setItem(KEY, hasPictures ? MARK : text);
    if (hasPictures || hadPictures) await inDatabase((store) => (hasPictures ? store.put(text, KEY) : store.clear()));
  } catch {}
}
