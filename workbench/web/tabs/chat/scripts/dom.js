// Small helpers for building the page. Text is always set as text; only `html` takes markup, and only the server's.

/**
 * @template {string} Selector
 * @param {Selector} selector a tag and classes, such as "p.wb-note"; without a tag it is a div
 * @returns {import("./types.js").ElementFor<Selector>}
 */
export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = /** @type {any} */ (document.createElement(tag || "div"));
  node.classList.add(...classes);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-") || name === "role") node.setAttribute(name, value);
    else node[name] = value;
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}

const shownHtml = new WeakMap();
export function html(node, markup) {
  if (shownHtml.get(node) !== markup) node.innerHTML = markup;
  shownHtml.set(node, markup);
}

const ICONS = {
  list: "M3 5h18v14H3zM9 5v14",
  options: "M4 7h9m4 0h3M4 17h3m4 0h9M15 4v6M9 14v6",
  add: "M12 5v14M5 12h14",
  send: "M12 19V5m-6 6l6-6 6 6",
  down: "M12 5v14m-6-6l6 6 6-6",
  stop: "M7 7h10v10H7z",
  edit: "M4 20l1-4L16 5l3 3L8 19zM14 7l3 3",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  done: "M5 13l4 4L19 7",
  retry: "M19 12a7 7 0 1 1-2.5-5.4L19 9m0-5v5h-5",
  previous: "M14 6l-6 6 6 6",
  next: "M10 6l6 6-6 6",
  remove: "M5 7h14M10 4h4M7 7l1 13h8l1-13",
  export: "M12 4v11m-4-4l4 4 4-4M5 20h14",
  clip: "M19 11l-7 7a4.5 4.5 0 0 1-6.4-6.4l7.6-7.6a3 3 0 0 1 4.3 4.3l-7.5 7.5a1.5 1.5 0 0 1-2.1-2.1L14.5 7",
  close: "M6 6l12 12M18 6L6 18",
  picture: "M3 4h18v16H3zM3 17l6-6 7 9m-3-4l3-2 5 4M15.5 8.5h.01",
  camera: "M3 8h4l2-3h6l2 3h4v11H3zM12 10a3 3 0 1 0 0 6 3 3 0 0 0 0-6",
  microphone: "M9 6a3 3 0 0 1 6 0v5a3 3 0 0 1-6 0zM6 11a6 6 0 0 0 12 0M12 17v4",
  colours: "M12 3c4 5 6 8 6 11a6 6 0 0 1-12 0c0-3 2-6 6-11",
};

export function icon(name) {
  const holder = h("span");
  holder.innerHTML = `<svg viewBox="0 0 24 24" aria-hidden="true"><path d="${ICONS[name]}"/></svg>`;
  return holder.firstChild;
}

// The second click of a double click would act again, or on whatever has taken the button's place.
export const once = (act) => (event) => event.detail > 1 || act(event);

export function iconButton(name, label, act, properties = {}) {
  const common = { type: "button", title: label, "aria-label": label, onclick: once(act) };
  return h("button.chat-icon", { ...common, ...properties }, icon(name));
}

export function textButton(label, act, properties = {}) {
  return h("button.chat-button", { type: "button", onclick: once(act), ...properties }, label);
}

export function notice(kind, text, ...more) {
  return h(`.wb-notice.wb-${kind}`, { role: kind === "error" ? "alert" : "status" }, h("span", {}, text), more);
}

// Safari reports the Enter that ends a Chinese word only by its key code.
export const isEnter = (event) =>
  event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229;

export function fitToText(box) {
  box.style.height = "auto";
  if (box.scrollHeight) box.style.height = `${box.scrollHeight + box.offsetHeight - box.clientHeight}px`;
}

// The clipboard API is missing on plain HTTP, which is how a board on the LAN is reached.
export function copyText(text, button, doneLabel) {
  const write = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", write, { once: true });
  document.execCommand("copy");
  if (button.dataset.copied) return;
  const before = [...button.childNodes];
  button.dataset.copied = "yes";
  button.replaceChildren(button.matches(".chat-icon") ? icon("done") : doneLabel);
  setTimeout(() => {
    button.replaceChildren(...before);
    delete button.dataset.copied;
  }, 1200);
}

// Makes `parent` hold what `fresh` holds, touching only what differs. A selection and an open fold then stay.
export function patch(parent, fresh) {
  const wanted = [...fresh.childNodes];
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old.nodeName === "DETAILS" ? node.nodeName === "DETAILS" : old.cloneNode().isEqualNode(node.cloneNode()))
      patch(old, node);
    else old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

// Like replaceChildren, but a child that stays keeps its focus.
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  for (const [index, child] of children.entries()) {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  }
}
