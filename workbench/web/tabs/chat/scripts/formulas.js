// Typesets what formulas.py marked. KaTeX is fetched with the first formula; until then, or without it, the TeX shows.

import { h } from "./dom.js";

/** @param {import("./types.js").App} app */
export function createTypesetter(app, within) {
  const { js, css } = app.config.katex;
  const MOST_KEPT = 500;
  const kept = new Map(); // a growing reply brings the same formulas with each frame
  let katex = null;
  let wasAskedFor = false;

  function fetchKatex() {
    wasAskedFor = true;
    document.head.append(h("link", { rel: "stylesheet", href: app.config.root + css }));
    import(app.config.root + js).then((module) => {
      katex = module.default;
      typeset(within);
    });
  }

  function typeset(parent) {
    for (const formula of parent.querySelectorAll(".chat-formula:not([data-tex])")) {
      if (!katex) {
        if (js && !wasAskedFor) fetchKatex();
        return;
      }
      const [tex, displayMode] = [formula.textContent, formula.matches(".chat-display")];
      const key = `${displayMode} ${tex}`;
      if (kept.size > MOST_KEPT) kept.clear();
      try {
        if (!kept.has(key))
          kept.set(key, katex.renderToString(tex, { displayMode, trust: false, strict: false, maxSize: 20 }));
        formula.innerHTML = kept.get(key);
      } catch (error) {
        formula.title = error.message;
      }
      formula.dataset.tex = tex;
    }
  }

  return typeset;
}
