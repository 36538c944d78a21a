// A kiosk's own keyboard, for when a touch on the box raises none. Raspberry Pi OS draws its keyboard behind a
// full-screen window, where it cannot be seen.

import { h } from "./dom.js";

const ROWS = ["1234567890:⌫", "qwertyuiop-/", "asdfghjkl'?,", "zxcvbnm .▾"];
const WAIT_FOR_SYSTEM_MS = 500;
const END_OF_TAP_MS = 250; // the page must not move under a finger that is still on Send

/**
 * @param {HTMLTextAreaElement} box
 * @param {Record<string, string>} words
 */
export function createKeys(box, words) {
  const names = { "⌫": words.delete, "▾": words.hideKeys, " ": words.space };
  const key = (text) =>
    h(
      "button",
      { type: "button", tabIndex: -1, value: text, ariaLabel: names[text], onclick: () => press(text) },
      text,
    );
  const rows = ROWS.map((row) => h("", {}, [...row].map(key)));
  const element = h("", { id: "chat-keys", hidden: true, role: "group", "aria-label": words.keys }, rows);
  let timer = null;

  function press(text) {
    if (text === "▾") return box.blur();
    const { selectionStart: start, selectionEnd: end } = box;
    if (text === "⌫") box.setRangeText("", start === end ? Math.max(0, start - 1) : start, end, "end");
    else box.setRangeText(text, start, end, "end");
    box.dispatchEvent(new Event("input", { bubbles: true }));
  }

  function setShown(isShown, afterMs = 0) {
    clearTimeout(timer);
    timer = setTimeout(() => {
      element.hidden = !(isShown && document.activeElement === box);
    }, afterMs);
  }

  let fullHeight = visualViewport.height; // as it was when the box last had no focus
  const hasSystemKeyboard = () => visualViewport.height < fullHeight - 1;
  box.addEventListener("pointerup", ({ pointerType }) => {
    if (document.activeElement !== box) fullHeight = visualViewport.height;
    if (pointerType !== "mouse" && !hasSystemKeyboard()) setShown(true, WAIT_FOR_SYSTEM_MS);
  });
  visualViewport.addEventListener("resize", () => hasSystemKeyboard() && setShown(false));
  box.addEventListener("keydown", () => setShown(false));
  box.addEventListener("blur", () => setShown(false, END_OF_TAP_MS));
  element.onmousedown = (event) => event.preventDefault(); // the box keeps the focus
  return element;
}
