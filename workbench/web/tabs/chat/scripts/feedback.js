// "Did this help?" under a reply, on a kiosk that keeps its questions. A second tap replaces the first.

import { h, textButton } from "./dom.js";

/**
 * @param {import("./types.js").App} app
 * @param {string} key the reply's
 */
export function feedbackFor(app, key) {
  const { words } = app;
  const outcome = h("span", { role: "status" });
  const choice = (label, helped) => textButton(label, (event) => send(event.target, helped), { "aria-pressed": false });
  const buttons = [choice(words.yes, true), choice(words.no, false)];
  let sent = Promise.resolve();

  // One after another, so that the last tap is the one that is kept.
  function send(tapped, helped) {
    sent = sent.then(async () => {
      const answer = await app.server.call("POST", "helped", { key, body: { helped } });
      outcome.textContent = answer?.kept ? words.thanks : (answer?.problem ?? words.notCounted);
      if (answer?.kept) for (const button of buttons) button.ariaPressed = String(button === tapped);
    });
  }

  const question = h("span", { "aria-hidden": true }, words.didThisHelp);
  return h(".chat-feedback", { role: "group", "aria-label": words.didThisHelp }, question, buttons, outcome);
}
