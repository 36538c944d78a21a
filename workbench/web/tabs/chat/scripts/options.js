// The open conversation's options. Each is saved as it is typed, and none is ever reset by a load or a reply.

import { fill } from "./basics.js";
import { copyText, h, html, textButton } from "./dom.js";
import { createFormatBoxes } from "./format_boxes.js";
import { createPresets } from "./presets.js";

/** @param {import("./types.js").App} app */
export function createOptions(app) {
  const { words, conversations, config } = app;
  const { current, setUp } = conversations;
  const painters = []; // each brings one control up to date with a conversation
  const setOption = (name, value) => setUp({ options: { ...current().options, [name]: value } });
  const show = (box, value) => {
    if (box.value !== value) box.value = value;
  };

  function fold(name, summaryOf, ...content) {
    const note = h("span.chat-fold-note");
    const details = h(
      "details.chat-fold",
      { open: app.drafts.get(`fold:${name}`) ?? name === "system" },
      h("summary", {}, words[name], note),
      content.flat(),
    );
    details.ontoggle = () => app.drafts.set(`fold:${name}`, details.open);
    painters.push((conversation) => {
      note.textContent = summaryOf(conversation) || "";
    });
    return details;
  }

  function textArea(id, label, read, write, properties = {}) {
    const box = h("textarea", { rows: 4, "aria-label": label, oninput: () => write(box.value), ...properties });
    painters.push((conversation) => show(box, read(conversation)));
    return h("", { id }, box);
  }

  function slider([name, label, min, max, step]) {
    const set = (box) => {
      const { [name]: _, ...sampling } = current().options.sampling ?? {};
      setOption("sampling", box.value === "" ? sampling : { ...sampling, [name]: box.valueAsNumber });
    };
    const number = h("input", {
      type: "number",
      step,
      "aria-label": label,
      oninput: () => set(number),
      onblur: app.redraw,
    });
    const range = h("input", { type: "range", min, max, step, "aria-label": label, oninput: () => set(range) });
    painters.push(({ options }) => {
      const value = String(options.sampling?.[name] ?? app.model.sampling[name] ?? "");
      show(range, value);
      if (document.activeElement !== number) show(number, value); // "0." is on its way to "0.5"
    });
    return h(".chat-field", {}, h("span", {}, label), number, range);
  }

  function line(name, placeholder) {
    const box = h("input", { placeholder, inputMode: "numeric", oninput: () => setOption(name, box.value) });
    painters.push(({ options }) => show(box, options[name] ?? ""));
    return h("label.chat-field.chat-wide", {}, h("span", {}, words[name]), box);
  }

  function checkbox(name, fallback = false) {
    const box = h("input", { type: "checkbox", onchange: () => setOption(name, box.checked) });
    painters.push(({ options }) => {
      box.checked = options[name] ?? fallback;
    });
    return h("label.chat-choice", {}, box, words[name]);
  }

  function samplingSummary({ options }) {
    const changed = Object.entries(options.sampling ?? {}).filter(
      ([name, value]) => value !== app.model.sampling[name],
    );
    const count = changed.length + [options.max_tokens, options.seed].filter(Boolean).length;
    return count > 0 && fill(words.changed, { count });
  }

  const reset = textButton(words.resetSampling, () =>
    setUp({ options: { ...current().options, sampling: {}, max_tokens: "", seed: "" } }),
  );
  const thinking = checkbox("thinking", true);
  const snippets = h("", { id: "chat-api" });
  snippets.onclick = ({ target }) => {
    if (target instanceof HTMLElement && target.dataset.copy) copyText(target.dataset.copy, target, words.copied);
  };
  const formats = createFormatBoxes(app, { fold, textArea, checkbox, painters });
  const presets = createPresets(app);
  const forGenerating = h(
    "",
    {},
    presets.element,
    fold(
      "system",
      () => "",
      textArea(
        "chat-system",
        words.system,
        (one) => one.system,
        (system) => setUp({ system }),
        { placeholder: words.noSystem },
      ),
    ),
    fold(
      "sampling",
      samplingSummary,
      config.sliders.map(slider),
      line("max_tokens", words.asManyAsFit),
      line("seed", words.random),
      reset,
    ),
    formats.folds,
    h(".chat-switches", {}, thinking, checkbox("colour")),
  );
  const element = h(
    "",
    {},
    forGenerating,
    fold("program", () => "", snippets),
  );

  function draw() {
    for (const paint of painters) paint(current());
    presets.draw();
    forGenerating.hidden = Boolean(app.model.picks);
    thinking.hidden = !app.model.thinks;
    html(snippets, app.model.snippets);
  }

  return { element, draw, showMistake: formats.showMistake };
}
