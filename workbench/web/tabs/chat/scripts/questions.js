// Questions that are sent by a touch: the welcome's, a reply's suggestions, and a kiosk's topics.

import { h, once } from "./dom.js";

/**
 * A group of buttons under a title, which hides itself while it has none.
 * @param {import("./types.js").App} app
 */
export function questionGroup(app, selector, title = "") {
  const element = h(selector, title ? { role: "group", "aria-label": title } : {});
  let shown = null;

  function ask(text) {
    // A finger that sees no answer at once taps again, and taps are not counted as a double click's clicks are.
    const [question, reply] = app.path().slice(-2);
    if (!(reply?.pending && question.message.content === text)) app.composer.sendExample(text);
  }

  function show(questions) {
    if (shown === JSON.stringify(questions)) return;
    shown = JSON.stringify(questions);
    const buttons = questions.map((text) => h("button", { type: "button", onclick: once(() => ask(text)) }, text));
    element.replaceChildren(title && h("small", { "aria-hidden": true }, title), ...buttons);
    element.hidden = !questions.length;
  }

  show([]);
  return { element, show };
}
