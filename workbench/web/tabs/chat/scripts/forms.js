// The forms inside a conversation: rewording a message, and typing the results of tool calls.
// What is typed in them is a draft under the id of the node that they belong to.

import { fill } from "./basics.js";
import { fitToText, h, isEnter, textButton } from "./dom.js";
import { contentOf, picturesOf, textOf } from "./tree.js";

/** @param {import("./types.js").App} app */
export function createForms(app) {
  const { words, drafts } = app;
  let shownResults = null;

  function edit(view, node) {
    const open = view.root.querySelector("textarea");
    if (open) return open;
    const box = h("textarea", {
      value: drafts.get(node.id) ?? textOf(node.message),
      rows: 3,
      "aria-label": words.edit,
    });
    const close = () => {
      drafts.set(node.id, null);
      form.remove();
      view.root.classList.remove("chat-editing");
    };
    const cancel = () => {
      close();
      view.tools.querySelector("[data-edit]").focus();
    };
    const buttons = [textButton(words.cancel, cancel), h("button.chat-button.chat-primary", {}, words.save)];
    const form = h("form.chat-form", {}, box, h("", {}, buttons));
    box.oninput = () => {
      drafts.set(node.id, box.value);
      fitToText(box);
    };
    box.onkeydown = (event) => {
      if (event.key === "Escape") {
        event.preventDefault();
        cancel();
      }
      if (isEnter(event)) {
        event.preventDefault();
        form.requestSubmit();
      }
    };
    form.onsubmit = (event) => {
      event.preventDefault();
      if (!box.value.trim() && !picturesOf(node.message).length) return;
      close();
      sendReworded(node, box.value);
    };
    view.root.classList.add("chat-editing");
    view.root.append(form);
    fitToText(box);
    return box;
  }

  // A result goes again with those that were sent beside it.
  function sendReworded(node, text) {
    const path = app.path();
    const place = path.findIndex((other) => other.id === node.id);
    const messages = [{ ...node.message, content: contentOf(text, picturesOf(node.message)) }];
    while (node.message.role === "tool" && path[place + messages.length]?.message.role === "tool") {
      messages.push(path[place + messages.length].message);
    }
    app.replies.stop(path.slice(place));
    app.replies.ask(node.parent, messages, { key: node.id, value: text });
    app.composer.focus();
  }

  function waitingCalls(path, callsOf) {
    const last = path.findLastIndex((node) => node.message.role !== "tool");
    const waiting = last < 0 ? [] : [...callsOf(path[last])];
    for (const { message } of path.slice(last + 1)) {
      // Imported messages may have no ids, and then results answer the calls in order.
      waiting.splice(
        Math.max(
          0,
          waiting.findIndex((call) => call.id === message.tool_call_id),
        ),
        1,
      );
    }
    return waiting;
  }

  function resultsForm(parent, calls) {
    const key = `${parent}:results`;
    const boxes = calls.map((_, index) => h("textarea", { rows: 2, value: drafts.get(key)?.[index] ?? "" }));
    const labels = calls.map(({ function: { name, arguments: given } }, index) =>
      h("label", {}, `${fill(words.resultOf, { name })} `, h("code", {}, given.slice(0, 80)), boxes[index]),
    );
    const send = h("button.chat-button.chat-primary", {}, calls.length > 1 ? words.sendResults : words.sendResult);
    const form = h(
      "form.chat-form.chat-results",
      { "data-parent": parent },
      labels,
      h("", {}, h("p.wb-note", {}, words.resultHint), send),
    );
    const typed = () => boxes.map((box) => box.value);
    form.oninput = () => drafts.set(key, typed());
    // Enter goes on to the next call's result, and from the last one sends them all.
    for (const [index, box] of boxes.entries()) {
      box.addEventListener("keydown", (event) => {
        if (!isEnter(event)) return;
        event.preventDefault();
        if (boxes[index + 1]) boxes[index + 1].focus();
        else form.requestSubmit();
      });
    }
    form.onsubmit = (event) => {
      event.preventDefault();
      drafts.set(key, null);
      const messages = typed().map((content, index) => ({ role: "tool", content, tool_call_id: calls[index].id }));
      app.replies.ask(parent, messages, { key, value: typed() });
      app.composer.focus();
    };
    return form;
  }

  function results(path, callsOf) {
    const calls = waitingCalls(path, callsOf);
    if (!calls.length) shownResults = null;
    else if (shownResults?.dataset.parent !== path.at(-1).id) shownResults = resultsForm(path.at(-1).id, calls);
    return shownResults;
  }

  return { edit, results };
}
