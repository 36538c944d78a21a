// What the tab says of its own accord: problems above the message box, and passing notes that may offer Undo.

import { h, iconButton, notice, textButton } from "./dom.js";

/** @param {import("./types.js").App} app */
export function createNotices(app) {
  const { words } = app;
  const [storage, connection, latest] = [
    h("", { id: "chat-storage" }),
    h("", { id: "chat-offline" }),
    h("", { id: "chat-notice" }),
  ];
  const toasts = h(".chat-toasts", { "aria-live": "polite" });

  const clearProblem = () => latest.replaceChildren();
  const problem = (text) =>
    latest.replaceChildren(notice("error", text, iconButton("close", words.close, clearProblem)));
  const setOnline = (online) => connection.replaceChildren(...(online ? [] : [notice("warning", words.offline)]));

  function storeTrouble(kind) {
    if (!kind) return storage.replaceChildren();
    if (storage.firstChild) return;
    const text = kind === "full" ? words.storeFull : words.noStore;
    storage.append(
      notice(
        "warning",
        text,
        textButton(words.exportAll, () => app.files.exportAll()),
      ),
    );
  }

  function toast(text, { undo = null, onGone = null, seconds = 8 } = {}) {
    const close = (then) => {
      clearTimeout(timer);
      node.remove();
      then?.();
    };
    const timer = setTimeout(() => close(onGone), seconds * 1000);
    const buttons = [
      undo && textButton(words.undo, () => close(undo)),
      iconButton("close", words.close, () => close(onGone)),
    ];
    const node = h(".chat-toast", {}, h("span", {}, text), buttons);
    toasts.append(node);
  }

  return {
    element: h(".chat-notices", {}, storage, connection, latest),
    toasts,
    problem,
    clearProblem,
    setOnline,
    storeTrouble,
    toast,
  };
}
