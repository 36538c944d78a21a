// Small things that outlast a reload, such as unsent text. A tab reads its own first, and then any other tab's.

import { newId } from "./basics.js";

/** `onChange` is told the key of a value that another tab has changed for this one too. */
export function createDrafts(lasting, onChange) {
  const PREFIX = "workbench-chat:";
  const known = new Map();
  // Storage can be full or forbidden. The store says so; here the value then lasts as long as the page.
  const attempt = (use) => {
    try {
      return lasting ? use() : null;
    } catch {
      return null;
    }
  };

  function get(key) {
    if (!known.has(key))
      known.set(
        key,
        attempt(() => JSON.parse(sessionStorage[PREFIX + key] ?? localStorage[PREFIX + key] ?? null)),
      );
    return known.get(key);
  }

  function set(key, value) {
    known.set(key, value);
    const text = JSON.stringify(value);
    attempt(() => sessionStorage.setItem(PREFIX + key, text));
    attempt(() => (value === null ? localStorage.removeItem(PREFIX + key) : localStorage.setItem(PREFIX + key, text)));
  }

  // What was only read from another tab follows that tab. This tab's own goes only once the same was sent there.
  function followOtherTab({ key: stored, oldValue, newValue }) {
    if (!stored?.startsWith(PREFIX)) return;
    const key = stored.slice(PREFIX.length);
    const own = sessionStorage.getItem(stored);
    const isShared = own === null ? JSON.stringify(known.get(key)) === oldValue : own === oldValue && newValue === null;
    if (!isShared) return;
    known.set(key, JSON.parse(newValue));
    sessionStorage.removeItem(stored);
    onChange(key);
  }
  if (lasting) addEventListener("storage", followOtherTab);

  const tab = attempt(() => (sessionStorage[`${PREFIX}tab`] ??= newId())) ?? newId();
  return { get, set, tab };
}
