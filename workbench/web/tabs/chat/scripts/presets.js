// Presets: a system prompt, sampling, reply format and tools under a name, which is also the preset's id.

import { fill } from "./basics.js";
import { setupOf } from "./documents.js";
import { h, iconButton } from "./dom.js";

/** @param {import("./types.js").App} app */
export function createPresets(app) {
  const { store, words } = app;
  const { current, setUp, update } = app.conversations;
  const choice = h("select", { id: "chat-preset", "aria-label": words.preset });
  const name = h("input", {
    maxLength: 80,
    required: true,
    placeholder: words.presetName,
    "aria-label": words.presetName,
  });
  const form = h("form.chat-line", { hidden: true }, name, h("button.chat-button.chat-primary", {}, words.savePreset));
  const askName = () => {
    form.hidden = !form.hidden;
    name.value = chosen?.id ?? name.value;
    name.focus();
    name.select();
  };
  const remove = iconButton("remove", words.presetDelete, () => put(chosen.id, null, words.deleted));
  const add = iconButton("add", words.presetSave, askName);
  const element = h(".chat-presets", {}, h(".chat-line", {}, h("span", {}, words.preset), choice, add, remove), form);
  let offered = [];
  let chosen = null;
  let shownState = null;

  // The same text for the same options, in whatever order they were set.
  function signature(source) {
    const {
      options: { sampling = {}, thinking = true, ...others },
      reply_format: { kind, text },
      ...rest
    } = setupOf(source);
    const given = Object.entries(others).filter(([, value]) => value);
    return JSON.stringify([rest, kind, text, thinking, Object.entries(sampling).sort(), given.sort()]);
  }

  function put(id, fields, report) {
    const before = store.presets.get(id);
    store.write([{ table: "presets", id, fields, create: true, remove: !fields }]);
    const undo = () => store.write([{ table: "presets", id, fields: before, create: true }]);
    if (before) app.notices.toast(fill(report, { name: id }), { undo, seconds: 30 });
  }

  form.onsubmit = (event) => {
    event.preventDefault();
    if (!name.value.trim()) return;
    chosen = { id: name.value.trim() };
    put(chosen.id, setupOf(current()), words.presetReplaced);
    form.hidden = true;
    choice.focus();
  };
  name.onkeydown = (event) => {
    if (event.key === "Escape") {
      event.preventDefault();
      form.hidden = true;
      add.focus();
    }
  };

  choice.onchange = () => {
    const before = current();
    const wasSaved = Boolean(chosen);
    chosen = offered[choice.value];
    setUp(setupOf(chosen));
    const undo = () => update(before.id, setupOf(before));
    if (!wasSaved)
      app.notices.toast(fill(words.presetApplied, { name: choice.selectedOptions[0].text }), { undo, seconds: 30 });
  };

  function draw() {
    offered = [app.config.defaults, ...[...store.presets.values()].sort((a, b) => a.id.localeCompare(b.id))];
    const same = offered.filter((preset) => signature(preset) === signature(current()));
    chosen = same.find((preset) => preset.id === chosen?.id) ?? same[0];
    const state = JSON.stringify([offered.map((preset) => preset.id), offered.indexOf(chosen)]);
    if (state === shownState) return;
    shownState = state;
    const options = offered.map((preset, value) => h("option", { value }, preset.id ?? words.presetDefaults));
    choice.replaceChildren(h("option", { value: -1, hidden: true, disabled: true }, words.presetNone), ...options);
    choice.value = String(offered.indexOf(chosen));
    remove.disabled = !chosen?.id;
  }

  return { element, draw };
}
