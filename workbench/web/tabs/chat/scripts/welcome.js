// What an empty conversation shows. A question is sent when it is touched; a picture is attached.

import { h, once } from "./dom.js";
import { questionGroup } from "./questions.js";

/** @param {import("./types.js").App} app */
export function createWelcome(app) {
  const { heading, headingAlone, pictures } = app.config.welcome;
  const title = h("h2");
  const questions = questionGroup(app, ".chat-examples");
  const pictureButton = (src) =>
    h(
      "button",
      { type: "button", onclick: once(() => app.composer.attach(src)) },
      h("img", { src, alt: app.words.attach }),
    );
  const gallery = h(".chat-gallery", {}, pictures.map(pictureButton));
  const element = h(".chat-welcome", {}, title, gallery, questions.element);

  function draw() {
    const text = app.model.questions.length ? heading : headingAlone;
    if (title.textContent !== text) title.textContent = text;
    gallery.hidden = !(pictures.length && app.model.sees);
    questions.show(app.model.questions);
  }

  return { element, draw };
}
