// The open conversation. Each message is built once and then left alone, because drawing takes CPU from the model.

import { showAlternatives } from "./alternatives.js";
import { fill } from "./basics.js";
import { arrange, copyText, h, iconButton, notice, patch } from "./dom.js";
import { feedbackFor } from "./feedback.js";
import { createForms } from "./forms.js";
import { createTypesetter } from "./formulas.js";
import { questionGroup } from "./questions.js";
import { picturesOf, textOf, treeOf } from "./tree.js";
import { createWelcome } from "./welcome.js";

/** @param {import("./types.js").App} app */
export function createTranscript(app) {
  const { store, words, config } = app;
  const column = h(".chat-column");
  const log = h("", { id: "chat-log", role: "log", tabIndex: 0, "aria-label": words.messages }, column);
  const toEndButton = iconButton("down", words.toEnd, () => toEnd(), { id: "chat-to-end", hidden: true });
  const element = h(".chat-reader", {}, log, toEndButton);
  const typeset = createTypesetter(app, log);
  const forms = createForms(app);
  const welcome = createWelcome(app);
  const suggestions = questionGroup(app, ".chat-suggestions", words.suggestions);
  const DRAWN_AT_ONCE = 40;
  const rendered = new Map(); // by node: the server's `html`, and the `calls` that can be answered
  const requested = new Set();
  let views = new Map();
  let shownId = null;
  let following = true;
  let readFrom = null; // the question of an answer that came all at once
  let lastTop = 0;
  showAlternatives(log, words);

  // Follow the end of the conversation, unless the reader has scrolled up.
  function onScroll() {
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    if (atEnd || log.scrollTop < lastTop) following = atEnd;
    lastTop = log.scrollTop;
    toEndButton.hidden = atEnd || (following && !readFrom);
  }
  log.addEventListener("scroll", onScroll);
  const keepAtEnd = () => {
    if (!following) return;
    // Nobody has read the start of an answer that came all at once, so it must not scroll out of sight.
    log.scrollTop = welcome.element.isConnected ? 0 : (readFrom?.offsetTop ?? log.scrollHeight);
    lastTop = log.scrollTop;
    onScroll();
  };
  // A source that is opened shows its marked words, wherever the end of the conversation is.
  log.addEventListener("click", ({ target }) => {
    const source = /** @type {Element} */ (target).closest(".chat-source:not([open])");
    if (!source) return;
    following = false;
    const show = () => {
      for (const part of [source, source.querySelector("mark")]) part?.scrollIntoView({ block: "nearest" });
    };
    source.addEventListener("toggle", show, { once: true });
  });
  const sizes = new ResizeObserver(keepAtEnd);
  sizes.observe(column);
  sizes.observe(log);

  function toEnd() {
    following = toEndButton.hidden = true;
    readFrom = null;
    keepAtEnd();
  }

  function reveal(id) {
    draw();
    following = false;
    views.get(id)?.root.scrollIntoView({ block: "start" });
  }

  function questionView({ message }, path) {
    const pictures = picturesOf(message).map((src) => h("img", { src, alt: words.picture }));
    const text = h(".chat-text", {}, textOf(message));
    const root = h(".chat-user", {}, pictures.length > 0 && h(".chat-pictures", {}, pictures), text);
    if (message.role === "tool") {
      const calls = path.flatMap((node) => node.message.tool_calls ?? []);
      const name = calls.findLast((call) => call.id && call.id === message.tool_call_id)?.function.name;
      root.classList.add("chat-result");
      text.dataset.title = name ? fill(words.resultOf, { name }) : words.result;
    }
    return { root, tools: root.appendChild(h(".chat-tools")) };
  }

  function replyView() {
    const [author, body, tools] = [h(".chat-author"), h(".chat-body"), h(".chat-tools")];
    return { root: h(".chat-reply", {}, author, body, tools), author, body, tools };
  }

  function fillReply(view, node, message = node.message) {
    const markup = rendered.get(node.id)?.html;
    const waitingFor = node.pending && (app.replies.isQueued(node) ? words.queued : words.reading);
    if (message.model && view.author.textContent !== message.model) view.author.textContent = message.model;
    if (view.content === (markup ?? waitingFor)) return;
    view.content = markup ?? waitingFor;
    const fresh = h("template", { innerHTML: markup ?? "" }).content;
    // Without the server there is no Markdown, but the words are still there.
    if (markup === undefined && (message.content || message.error)) {
      fresh.append(
        h(".chat-text.chat-unrendered", {}, message.content),
        message.error ? notice("error", message.error) : "",
      );
    } else if (markup === undefined && waitingFor) fresh.append(h("p.wb-note", {}, waitingFor));
    typeset(fresh);
    for (const block of node.pending || config.kiosk ? [] : fresh.querySelectorAll("pre")) {
      const copy = iconButton("copy", words.copy, () => copyText(block.textContent, copy));
      const holder = h(".chat-code-block");
      block.replaceWith(holder);
      holder.append(block, copy);
    }
    patch(view.body, fresh);
  }

  function versionArrows(node, versions) {
    const place = versions.findIndex((version) => version.id === node.id);
    const arrow = (name, step) => {
      const other = versions[place + step];
      const onclick = () => {
        following = false;
        app.conversations.turnTo(other);
        draw();
        const arrows = views.get(other.id).tools;
        (arrows.querySelector(`[data-arrow=${name}]:enabled`) ?? arrows.querySelector("[data-arrow]:enabled")).focus();
      };
      return iconButton(name, words[name], null, { onclick, disabled: !other, "data-arrow": name });
    };
    return h(
      "span.chat-versions",
      {},
      arrow("previous", -1),
      h("span", {}, `${place + 1} / ${versions.length}`),
      arrow("next", 1),
    );
  }

  function toolsFor(view, node, versions) {
    const { message } = node;
    const text = textOf(message) || (message.tool_calls ?? []).map((call) => call.function.arguments).join("\n");
    const copy = iconButton("copy", words.copy, () => copyText(text, copy));
    const tools = [versions.length > 1 && versionArrows(node, versions), !config.kiosk && !node.pending && copy];
    if (message.role !== "assistant") {
      const edit = () => {
        following = false;
        forms.edit(view, node).focus();
        view.root.scrollIntoView({ block: "nearest" });
      };
      return [...tools, !config.kiosk && iconButton("edit", words.edit, edit, { "data-edit": "" })];
    }
    if (node.pending) return tools;
    const retry = () => {
      app.replies.stop(app.path());
      app.replies.ask(node.parent, []);
      app.composer.focus();
    };
    const toggle = () => {
      colours.ariaPressed = String(!view.root.classList.toggle("chat-uncoloured"));
    };
    const colours = iconButton("colours", words.colours, toggle, {
      "aria-pressed": !view.root.matches(".chat-uncoloured"),
    });
    return [
      ...tools,
      // Such a model would give a visitor the same answer again.
      node.parent && !(config.kiosk && message.picked) && iconButton("retry", words.retry, retry),
      (message.content_pieces || message.reasoning_pieces) && colours,
      config.keepsQuestions && message.stats && feedbackFor(app, node.id),
    ];
  }

  async function render(nodes) {
    for (const node of nodes) requested.add(node.id);
    const latestFirst = [...nodes].reverse();
    for (const body of app.server.inParts(
      latestFirst.map((node) => node.message),
      DRAWN_AT_ONCE,
    )) {
      const some = latestFirst.splice(0, body.messages.length);
      const answer = await app.server.call("POST", "draw", { body });
      if (!answer) return app.setOnline(false);
      if (answer.problem) app.notices.problem(answer.problem);
      else for (const [index, node] of some.entries()) rendered.set(node.id, { ...answer[index], ended: true });
      app.redraw();
    }
  }

  function draw() {
    const conversation = app.conversations.current();
    const { path, after } = treeOf(store, conversation);
    if (shownId !== conversation.id) toEnd();
    shownId = conversation.id;
    views = new Map(
      path.map((node) => [
        node.id,
        views.get(node.id) ?? (node.message.role === "assistant" ? replyView() : questionView(node, path)),
      ]),
    );
    for (const node of path) {
      const view = views.get(node.id);
      const versions = after(node.parent);
      if (view.body) {
        // It ended without a last frame: in another tab, or because the server is gone.
        if (!node.pending && !rendered.get(node.id)?.ended) rendered.delete(node.id);
        view.root.classList.toggle("chat-streaming", Boolean(node.pending));
        view.root.ariaBusy = String(Boolean(node.pending));
        if (view.wasPending !== node.pending) view.content = undefined;
        view.wasPending = node.pending;
        fillReply(view, node);
      } else if (app.drafts.get(node.id) !== null) forms.edit(view, node);
      const state = `${node.pending} ${versions.map((version) => version.id)}`;
      if (view.state !== state) view.tools.replaceChildren(...toolsFor(view, node, versions).filter(Boolean));
      view.state = state;
    }
    const results = forms.results(path, (node) => rendered.get(node.id)?.calls ?? []);
    const messages = [...views.values()].map((view) => view.root);
    arrange(column, path.length ? [...messages, results, suggestions.element].filter(Boolean) : [welcome.element]);
    welcome.draw();
    const last = path.at(-1);
    suggestions.show((!last?.pending && last?.message.verdict?.suggestions) || []);
    readFrom = last?.message.picked ? views.get(last.parent)?.root : null;
    render(
      path.filter(
        (node) => views.get(node.id).body && !node.pending && !rendered.has(node.id) && !requested.has(node.id),
      ),
    );
  }

  function showFrame(id, frame) {
    rendered.set(id, { html: frame.html, calls: frame.calls, ended: frame.ended });
    if (!views.has(id)) return;
    if (frame.speed) app.gauges.showSpeed(frame.speed);
    if (!frame.ended) fillReply(views.get(id), store.messages.get(id), frame.message);
  }

  return { element, draw, showFrame, toEnd, reveal, shows: (id) => views.has(id), askAgain: () => requested.clear() };
}
