// Puts the tab together. Its parts reach each other through `app`, which types.d.ts describes.

import { sleep } from "./basics.js";
import { createComposer } from "./composer.js";
import { createConversations } from "./conversations.js";
import { requestOf } from "./documents.js";
import { h, textButton } from "./dom.js";
import { createDrafts } from "./drafts.js";
import { createFiles } from "./files.js";
import { createGauges } from "./gauges.js";
import { createKeys } from "./keys.js";
import { createList } from "./list.js";
import { createNotices } from "./notices.js";
import { createOptions } from "./options.js";
import { createPanels } from "./panels.js";
import { questionGroup } from "./questions.js";
import { createReplies } from "./replies.js";
import { serverCalls } from "./server.js";
import { createStore } from "./store.js";
import { createTranscript } from "./transcript.js";
import { treeOf } from "./tree.js";

/**
 * Returns what the links from other tabs may call.
 * @param {HTMLElement} host
 * @param {import("./types.js").Config} config
 */
export function startChat(host, config) {
  const root = /** @type {HTMLElement} */ (host.closest("#chat"));
  const { words, kiosk } = config;
  const app = /** @type {import("./types.js").App} */ ({
    config,
    words,
    model: { name: "", questions: [], sampling: {}, sight: "", snippets: "" },
  });
  const main = h("", { id: "chat-main" });
  const LOAD_ARRIVES_MS = 5000;
  let online = true;
  let drawDue = false;

  app.path = () => treeOf(app.store, app.conversations.current()).path;
  app.redraw = () => {
    if (!drawDue) queueMicrotask(draw);
    drawDue = true;
  };
  app.setOnline = (isOnline) => {
    if (isOnline === online) return;
    online = isOnline;
    app.notices.setOnline(online);
    if (online) app.transcript.askAgain();
    app.redraw();
  };
  app.server = serverCalls(app);
  app.drafts = createDrafts(!kiosk, (key) => app.composer.showDraft(key));
  app.notices = createNotices(app);
  app.store = createStore({ lasting: !kiosk, onChange: app.redraw, onTrouble: app.notices.storeTrouble });
  app.conversations = createConversations(app);
  app.files = createFiles(app);
  app.replies = createReplies(app);
  app.gauges = createGauges(app);
  app.transcript = createTranscript(app);
  app.composer = createComposer(app, main);
  app.panels = createPanels(app, root);
  app.list = createList(app);
  app.options = createOptions(app);

  const clear = textButton(
    words.clear,
    () => {
      app.conversations.clear();
      app.composer.focus();
    },
    { id: "chat-clear", hidden: true },
  );
  const exportOpen = () => app.files.exportOne(app.conversations.current().id);
  const save = textButton(words.export, exportOpen, { id: "chat-export", hidden: true });
  const { buttons, backdrop } = app.panels;
  const bar = kiosk ? [app.gauges.gauge, app.gauges.state] : [buttons.list, app.gauges.state, buttons.side];
  const footer = !kiosk && h("", { id: "chat-footer" }, app.gauges.gauge, save, clear);
  const kept = config.keepsQuestions && h("p", { id: "chat-kept" }, words.kept);
  const dock = h(".chat-dock", {}, app.notices.element, app.composer.element, footer || clear, kept);
  // Chinese cannot be typed without the system's input method.
  if (kiosk && config.language === "en") dock.append(createKeys(dock.querySelector("textarea"), words));
  const topics = questionGroup(app, ".chat-topics", words.topics);
  const middle = h(".chat-middle", {}, app.transcript.element, kiosk && topics.element);
  const header = h("header", { id: "chat-bar" }, bar);
  app.panels.startBelow(header);
  main.append(header, middle, dock, app.notices.toasts);
  host.append(kiosk ? "" : app.list.element, main, backdrop);
  app.composer.focus();

  function draw() {
    drawDue = false;
    app.conversations.keepOneOpen();
    if (!app.conversations.current()) return; // the store is still opening
    for (const part of [app.transcript, app.composer, app.gauges, ...(kiosk ? [] : [app.list, app.options])])
      part.draw();
    clear.hidden = save.hidden = !app.path().length;
    topics.show(kiosk && !clear.hidden ? app.model.questions : []);
    app.replies.followAll();
  }

  function onKey(event) {
    if (!root.offsetParent || !app.conversations.current() || event.defaultPrevented || event.isComposing) return;
    const keys = `${event.ctrlKey || event.metaKey ? "ctrl+" : ""}${event.shiftKey ? "shift+" : ""}${event.key?.toLowerCase()}`;
    if (keys === "escape") {
      const opener = app.panels.closeDrawers();
      if (opener) opener.focus();
      else if (event.target.closest("#chat-compose")) app.composer.stop();
    } else if (keys === "ctrl+k" && !kiosk) {
      event.preventDefault();
      app.panels.set("list", true);
      app.list.search.focus();
    } else if (keys === "ctrl+shift+o" && !kiosk) {
      event.preventDefault();
      app.conversations.startNew();
    }
  }

  function showLoadProgress({ target }) {
    // By then the load has begun.
    if (target.closest("#chat-picker button")) setTimeout(app.gauges.watchModel, 400, true);
  }

  // Gradio's call can reach the server later than a message that is sent right after it. Once there, the server waits.
  function holdMessagesForLoad({ target }) {
    if (!target.closest("#chat-load, #chat-anyway")) return;
    const ended = new Promise((done) => addEventListener("chat-model-changed", done, { once: true }));
    app.loadRequested = Promise.race([ended, sleep(LOAD_ARRIVES_MS)]);
  }

  async function start() {
    app.gauges.watchModel(true);
    await app.store.open();
    await app.conversations.resume(kiosk ? null : await app.files.adoptEarlier());
    // The options sit among Gradio's controls, which it may draw later than this.
    (async () => {
      while (!kiosk && !root.querySelector("#chat-options")) await sleep(20);
      root.querySelector("#chat-options")?.append(app.options.element);
    })();
  }

  app.ready = start();
  addEventListener("keydown", onKey);
  addEventListener("beforeunload", (event) => app.store.holdsUnsaved() && event.preventDefault());
  root.addEventListener("click", showLoadProgress);
  root.addEventListener("click", holdMessagesForLoad, true);

  return {
    shownConversation: () => app.ready.then(() => JSON.stringify(requestOf(app.conversations.current(), app.path()))),
    startConversation: (setup) => app.ready.then(() => app.conversations.start(setup)),
  };
}
