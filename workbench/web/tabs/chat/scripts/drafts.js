// Small things that outlast a reload, such as unsent text. A tab reads its own first, and then any other tab's.

import { newId } from "./basics.js";

export function createDrafts(lasting) {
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

  const tab = attempt(() => (sessionStorage[`${PREFIX}tab`] ??= newId())) ?? newId();
  return { get, set, tab };
}
