// The card that shows a coloured token's alternatives.

import { h } from "./dom.js";

export function showAlternatives(log, words) {
  const card = h("", { id: "chat-alternatives", role: "tooltip", hidden: true });
  log.parentElement.append(card); // outside the log, which would clip it
  let described = null;

  const percent = (share) => (share < 0.001 ? "< 0.1%" : `${(100 * share).toFixed(1)}%`);
  const visibly = (text) => text.replaceAll(" ", "␣").replaceAll("\n", "↵").replaceAll("\t", "⇥") || words.noText;

  function cardRow(text, share, className) {
    const row = h("", { className });
    for (const textContent of [text, percent(share)]) row.append(h("span", { textContent }));
    row.style.setProperty("--share", `${100 * share}%`);
    return row;
  }

  function describe(token) {
    described?.removeAttribute("aria-describedby");
    described = token;
    card.hidden = !token;
    if (!token) return;
    token.setAttribute("aria-describedby", card.id);
    const [probability, count, alternatives] = JSON.parse(token.dataset.token);
    const others = alternatives.filter(([text]) => text !== token.textContent);
    card.replaceChildren(
      cardRow(visibly(token.textContent), probability, "chat-chosen"),
      ...(count > 1 ? [h("p", {}, words.split)] : []),
      ...others.map(([text, share]) => cardRow(visibly(text), share, "")),
    );
    const place = token.getClientRects()[0] ?? token.getBoundingClientRect();
    const fitsBelow = place.bottom + card.offsetHeight + 8 < innerHeight;
    card.style.top = `${fitsBelow ? place.bottom + 4 : place.top - card.offsetHeight - 4}px`;
    card.style.left = `${Math.max(4, Math.min(place.left, innerWidth - card.offsetWidth - 4))}px`;
  }

  const tokenOf = (node) => node?.closest(".chat-token") ?? null;
  const describeFocused = () => describe(tokenOf(document.activeElement));
  log.addEventListener("pointerover", (event) => tokenOf(event.target) && describe(event.target));
  log.addEventListener("pointerout", describeFocused);
  log.addEventListener("focusin", describeFocused);
  log.addEventListener("focusout", () => describe(null));
  document.addEventListener("scroll", () => described && describe(described), true);
  new MutationObserver(() => described && !described.isConnected && describe(null)).observe(log, {
    childList: true,
    subtree: true,
  });
  log.addEventListener("keydown", (event) => {
    if (!tokenOf(event.target)) return;
    if (event.key === "Escape") {
      event.preventDefault();
      describe(null);
    }
    const next = { ArrowLeft: event.target.previousElementSibling, ArrowRight: event.target.nextElementSibling }[
      event.key
    ];
    if (next) {
      event.preventDefault();
      next.focus();
    }
  });
}
