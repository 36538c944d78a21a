// The Reply format and Tools folds. Each names a mistake under its box, and its heading says when it is in use.

import { requestOf } from "./documents.js";
import { h, notice, textButton } from "./dom.js";

const FORMAT_EXAMPLES = {
  schema: JSON.stringify(
    {
      type: "object",
      properties: { city: { type: "string" }, is_capital: { type: "boolean" } },
      required: ["city", "is_capital"],
      additionalProperties: false,
    },
    null,
    2,
  ),
  regex: String.raw`\d{4}-\d{2}-\d{2}`,
  choices: "positive\nnegative\nneutral",
};
const TOOLS_EXAMPLE = JSON.stringify(
  [
    {
      type: "function",
      function: {
        name: "get_weather",
        description: "The weather in a city now.",
        parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
      },
    },
  ],
  null,
  2,
);

/** @param {import("./types.js").App} app */
export function createFormatBoxes(app, { fold, textArea, checkbox, painters }) {
  const { words } = app;
  const { current, setUp } = app.conversations;
  const CODE = { className: "chat-code", rows: 8, spellcheck: false, autocapitalize: "off", onblur: app.redraw };
  const mistakes = {
    response_format: h("", { id: "chat-format-mistake" }),
    tools: h("", { id: "chat-tools-mistake" }),
  };
  const kindOf = (conversation) => conversation.reply_format.kind ?? "text";
  let checked = null;
  let toolCount = 0;

  // What was typed for each kind is kept, so that trying another kind loses nothing.
  function choose(kind) {
    const typedFormats = { ...current().typedFormats, [kindOf(current())]: current().reply_format.text };
    const text = typedFormats[kind] ?? FORMAT_EXAMPLES[kind];
    setUp({ typedFormats, reply_format: kind === "text" ? {} : { kind, ...(text !== undefined && { text }) } });
  }

  const kinds = ["text", "json", "schema", "regex", "choices"].map((kind) => {
    const radio = h("input", { type: "radio", name: "chat-format", onchange: () => choose(kind) });
    painters.push((conversation) => {
      radio.checked = kindOf(conversation) === kind;
    });
    return h("label.chat-choice", {}, radio, words[`${kind}Format`]);
  });
  const hint = h("p.wb-note");
  const writeFormat = (text) => setUp({ reply_format: { ...current().reply_format, text } });
  const formatBox = textArea("chat-format", words.format, (one) => one.reply_format.text ?? "", writeFormat, CODE);
  const toolsBox = textArea(
    "chat-tools",
    words.tools,
    (one) => one.tools,
    (tools) => setUp({ tools }),
    CODE,
  );
  const example = textButton(words.toolsExample, () => setUp({ tools: TOOLS_EXAMPLE }), { id: "chat-tools-example" });

  function showMistake(option, text) {
    mistakes[option]?.replaceChildren(...(text ? [notice("error", text)] : []));
  }

  // Not while a box is being typed in: half of a schema is always a mistake.
  async function check(conversation) {
    const typed = JSON.stringify([conversation.reply_format, conversation.tools]);
    if (typed === checked || document.activeElement?.matches(".chat-code")) return;
    checked = typed;
    const isPlain = kindOf(conversation) === "text" && !conversation.tools.trim();
    const found = isPlain ? {} : await app.server.call("POST", "check", { body: requestOf(conversation, []) });
    if (typed !== checked || !found) return;
    for (const option of Object.keys(mistakes)) showMistake(option, found[option]);
    toolCount = found.tool_count ?? 0;
    app.redraw();
  }

  painters.push((conversation) => {
    hint.textContent = words[`${kindOf(conversation)}Hint`] ?? "";
    formatBox.hidden = !(kindOf(conversation) in FORMAT_EXAMPLES);
    example.hidden = Boolean(conversation.tools.trim());
    check(conversation);
  });

  const formatName = (conversation) => kindOf(conversation) !== "text" && words[`${kindOf(conversation)}Format`];
  const folds = [
    fold(
      "format",
      formatName,
      h("", { role: "radiogroup", "aria-label": words.format }, kinds),
      hint,
      formatBox,
      mistakes.response_format,
    ),
    fold(
      "tools",
      () => toolCount,
      h("p.wb-note", {}, words.toolsHint),
      toolsBox,
      mistakes.tools,
      example,
      checkbox("require_tool"),
    ),
  ];
  // The engine reads tools as a format too, so without a format of its own the mistake is in them.
  const place = (option) => (option === "response_format" && kindOf(current()) === "text" ? "tools" : option);
  return { folds, showMistake: (option, text) => showMistake(place(option), text) };
}
