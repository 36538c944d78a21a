// What an empty conversation shows. A question is sent when it is touched; a picture is attached.

import { h, once } from "./dom.js";

/** @param {import("./types.js").App} app */
export function createWelcome(app) {
  const { heading, prompts, pictures } = app.config.welcome;
  const button = (act, content) => h("button", { type: "button", onclick: once(act) }, content);
  const questions = prompts.map((text) => button(() => app.composer.sendExample(text), text));
  const gallery = h(
    ".chat-gallery",
    {},
    pictures.map((src) => button(() => app.composer.attach(src), h("img", { src, alt: app.words.attach }))),
  );
  const element = h(".chat-welcome", {}, h("h2", {}, heading), gallery, h(".chat-examples", {}, questions));
  return {
    element,
    draw: () => {
      gallery.hidden = !(pictures.length && app.model.sees);
    },
  };
}
