// The list of conversations: search, open, rename, export and delete.

import { arrange, h, icon, iconButton, isEnter, textButton } from "./dom.js";
import { textOf, treeOf } from "./tree.js";

/** @param {import("./types.js").App} app */
export function createList(app) {
  const { store, words, conversations, files } = app;
  const DAY = 86_400;
  const search = h("input", {
    id: "chat-search",
    type: "search",
    placeholder: words.search,
    "aria-label": words.search,
  });
  const rows = h("", { id: "chat-conversations" });
  const start = () => {
    search.value = "";
    conversations.startNew();
    app.panels.closeDrawers();
    app.redraw();
  };
  const element = h(
    "nav",
    { id: "chat-list", "aria-label": words.conversations },
    h("button.chat-button", { id: "chat-new", type: "button", onclick: start }, icon("add"), words.newConversation),
    search,
    rows,
    h(
      "footer",
      {},
      textButton(
        words.import,
        () => {
          files.pick();
          app.panels.closeDrawers();
        },
        { id: "chat-import" },
      ),
      textButton(words.exportAll, files.exportAll, { id: "chat-export-all" }),
    ),
  );
  let views = new Map();

  search.oninput = () => store.loadAll().then(draw);

  const typedQuery = () => search.value.trim().toLowerCase();
  const placeIn = (node, query) => textOf(node.message).toLowerCase().indexOf(query);

  // The message that holds the words. One on the branch that is shown goes before the others.
  function firstMatch(conversation, nodes) {
    const matching = new Set(nodes);
    return treeOf(store, conversation).path.find((node) => matching.has(node)) ?? nodes[0];
  }

  // Each conversation that holds the words, with the message where they are not in its name.
  function matches(query) {
    const nodes = new Map();
    for (const node of query ? store.messages.values() : []) {
      if (placeIn(node, query) >= 0) nodes.set(node.conversation, [...(nodes.get(node.conversation) ?? []), node]);
    }
    const isNamed = (one) => conversations.nameOf(one).toLowerCase().includes(query);
    const found = conversations.listed().filter((one) => isNamed(one) || nodes.has(one.id));
    return found.map((one) => [one, nodes.has(one.id) ? firstMatch(one, nodes.get(one.id)) : null, isNamed(one)]);
  }

  function passageOf(node) {
    const at = placeIn(node, typedQuery());
    return `${at > 12 ? "…" : ""}${textOf(node.message).slice(Math.max(0, at - 12), at + 80)}`;
  }

  async function open(id) {
    const { match } = views.get(id);
    if (match) conversations.turnTo(match);
    app.panels.closeDrawers();
    await conversations.open(id);
    if (match) app.transcript.reveal(match.id);
  }

  function rename(id) {
    const view = views.get(id);
    const before = conversations.nameOf(store.conversations.get(id));
    const box = h("input", { value: before, maxLength: 200, "aria-label": words.rename });
    box.onblur = () => {
      box.onblur = null;
      if (box.value.trim() !== before) conversations.update(id, { title: box.value.trim() });
      box.remove();
      view.root.classList.remove("chat-renaming");
    };
    box.onkeydown = (event) => {
      if (event.key === "Escape") box.value = before;
      else if (!isEnter(event)) return;
      event.preventDefault();
      box.blur();
      view.opener.focus();
    };
    view.root.classList.add("chat-renaming");
    view.root.append(box);
    box.focus();
    box.select();
  }

  function rowView(id) {
    const [name, passage] = [h("span"), h("small")];
    const onclick = () => open(id);
    const opener = h("button.chat-open", { type: "button", onclick, ondblclick: () => rename(id) }, name, passage);
    const remove = () => {
      step(opener, 1) || step(opener, -1);
      conversations.remove(id);
    };
    const actions = [
      iconButton("edit", words.rename, () => rename(id)),
      iconButton("export", words.export, () => files.exportOne(id)),
      iconButton("remove", words.delete, remove),
    ];
    opener.onkeydown = (event) => {
      const act = {
        ArrowDown: () => step(opener, 1),
        ArrowUp: () => step(opener, -1),
        F2: () => rename(id),
        Delete: remove,
      }[event.key];
      if (act) {
        event.preventDefault();
        act();
      }
    };
    return { root: h(".chat-row", {}, opener, actions), opener, name, passage };
  }

  const openers = () => /** @type {HTMLElement[]} */ ([...rows.querySelectorAll(".chat-open")]);

  function step(from, by) {
    const all = openers();
    const next = all[all.indexOf(from) + by];
    next?.focus();
    return next;
  }

  const headings = Object.fromEntries(["today", "thisWeek", "older"].map((age) => [age, h("h3", {}, words[age])]));
  function headingFor({ time }) {
    const midnight = new Date().setHours(0, 0, 0, 0) / 1000;
    return headings[time >= midnight ? "today" : time >= midnight - 6 * DAY ? "thisWeek" : "older"];
  }

  function draw() {
    const found = matches(typedQuery());
    const openId = conversations.current().id;
    const busy = new Set([...store.messages.values()].filter((node) => node.pending).map((node) => node.conversation));
    // The Tab key stops once in the list; the arrow keys go from row to row.
    const tabStop = found.some(([one]) => one.id === openId) ? openId : found[0]?.[0].id;
    const children = new Set();
    views = new Map(found.map(([{ id }]) => [id, views.get(id) ?? rowView(id)]));
    for (const [conversation, match, isNamed] of found) {
      const { id } = conversation;
      const view = Object.assign(views.get(id), { match });
      const passage = isNamed ? "" : passageOf(match);
      const name = conversations.nameOf(conversation);
      const state = JSON.stringify([name, passage, id === openId, id === tabStop, busy.has(id)]);
      children.add(headingFor(conversation)).add(view.root);
      if (view.state === state) continue;
      view.state = state;
      view.name.textContent = view.opener.title = name;
      view.passage.textContent = passage;
      view.opener.tabIndex = id === tabStop ? 0 : -1;
      view.opener.ariaCurrent = String(id === openId);
      view.root.classList.toggle("chat-current", id === openId);
      view.root.classList.toggle("chat-working", busy.has(id));
    }
    arrange(rows, found.length ? [...children] : [h("p.wb-note", {}, words.noMatch)]);
  }

  search.onkeydown = (event) => {
    if (event.key === "ArrowDown" || isEnter(event)) {
      event.preventDefault();
      openers()[0]?.focus();
    }
  };

  return { element, draw, search };
}
