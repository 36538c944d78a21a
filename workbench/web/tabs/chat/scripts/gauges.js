// The lines around the conversation: the model's state, and the context used or, on a kiosk, the speed.

import { requestOf } from "./documents.js";
import { h, html, notice } from "./dom.js";

/** @param {import("./types.js").App} app */
export function createGauges(app) {
  const { config } = app;
  const IDLE_MS = 2000;
  const LOADING_MS = 300;
  const state = h("", { id: "chat-state" });
  const gauge = h("", { id: "chat-gauge" });
  let measured = null;
  let timer = null;

  async function askAboutModel() {
    const answer = await app.server.call("GET", `model?address=${encodeURIComponent(app.config.root)}`);
    app.setOnline(Boolean(answer));
    if (!answer) return;
    html(state, answer.problem ? notice("error", answer.problem).outerHTML : answer.state);
    if (!answer.problem && JSON.stringify(answer) !== JSON.stringify(app.model)) {
      app.model = answer;
      state.title = state.textContent; // a narrow window cuts it short
      app.redraw();
    }
  }

  // Anyone may change the model. Nothing is asked while nobody looks, or while it would slow a reply.
  async function watchModel(atOnce) {
    const isWanted = state.offsetParent && !document.hidden && (!app.replies.anyUnderWay() || !app.model.name);
    if (atOnce || isWanted || app.model.loading) await askAboutModel();
    clearTimeout(timer);
    timer = setTimeout(watchModel, app.model.loading ? LOADING_MS : IDLE_MS, false);
  }

  // A load that another tab's link began may fail while the picker, which says so, is folded away.
  addEventListener("chat-model-changed", async () => {
    await watchModel(true);
    /** @type {HTMLElement} */
    const failure = document.querySelector("#chat-load-problem .wb-error");
    if (failure && state.offsetParent && !failure.offsetParent) app.notices.problem(failure.textContent);
  });
  state.onclick = () => config.kiosk || app.model.name || app.panels.set("side", true);

  async function draw() {
    const conversation = app.conversations.current();
    const path = app.path();
    const last = path.at(-1);
    if (config.kiosk) return void (last || html(gauge, ""));
    const subject = `${conversation.id} ${last?.id} ${app.model.name} ${app.model.context}`;
    if (last?.pending || subject === measured) return;
    measured = subject;
    // A reply of this model knows its own count, and then the rest need not travel.
    const isCounted = last?.message.stats && last.message.model === app.model.name;
    const answer = await app.server.call("POST", "meter", { body: requestOf(conversation, isCounted ? [last] : path) });
    if (subject !== measured) return;
    html(gauge, answer?.html ?? "");
    if (!answer) measured = null;
  }

  return { state, gauge, draw, watchModel, showSpeed: (markup) => html(gauge, markup) };
}
