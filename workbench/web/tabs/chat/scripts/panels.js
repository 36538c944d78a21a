// The list and the options fold away. In a narrow window they are drawers over the conversation, one at a time.

import { h, iconButton } from "./dom.js";

/** @param {import("./types.js").App} app */
export function createPanels(app, root) {
  const { words, drafts } = app;
  const narrow = matchMedia("(max-width: 900px)");
  const buttons = {
    list: iconButton("list", words.conversations, null, {
      id: "chat-show-list",
      onclick: () => set("list", !isOpen("list")),
    }),
    side: iconButton("options", words.options, null, {
      id: "chat-show-options",
      onclick: () => set("side", !isOpen("side")),
    }),
  };
  const isOpen = (panel) => root.dataset[panel] === "open";

  function place(panel, open) {
    root.dataset[panel] = open ? "open" : "closed";
    buttons[panel].ariaExpanded = String(open);
  }

  function set(panel, open) {
    if (narrow.matches) closeDrawers();
    else drafts.set(`panel:${panel}`, open);
    place(panel, open);
  }

  function closeDrawers() {
    const open = narrow.matches && Object.keys(buttons).find(isOpen);
    if (open) place(open, false);
    return open && buttons[open];
  }

  function restore() {
    const hasRoom = !narrow.matches && !app.config.kiosk;
    place("list", hasRoom && (drafts.get("panel:list") ?? innerWidth >= 1100));
    place("side", hasRoom && (drafts.get("panel:side") ?? true));
  }
  narrow.onchange = restore;
  restore();

  // The tab takes what the title and the tabs leave of the window.
  new ResizeObserver(() => {
    if (root.offsetParent)
      root.style.setProperty("--top", `${Math.ceil(root.getBoundingClientRect().top + scrollY)}px`);
  }).observe(root);

  // An on-screen keyboard may cover the window without making it smaller. Zooming in is no reason to shrink.
  function fitAboveKeyboard() {
    const SHORT_PIXELS = 340;
    const height = Math.round(visualViewport.height * visualViewport.scale);
    root.style.setProperty("--window", `${height}px`);
    root.classList.toggle("chat-short", height < SHORT_PIXELS);
    if (root.offsetParent && height < innerHeight - 1) scrollTo(0, 0); // the browser has scrolled to the box
  }
  visualViewport.addEventListener("resize", fitAboveKeyboard);
  fitAboveKeyboard();

  // A notice in the bar may take several lines.
  function startBelow(bar) {
    new ResizeObserver(() => root.style.setProperty("--bar", `${bar.offsetHeight}px`)).observe(bar);
  }

  return { buttons, set, closeDrawers, startBelow, backdrop: h(".chat-backdrop", { onclick: closeDrawers }) };
}
