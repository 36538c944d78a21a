// Once a visitor has walked away, start afresh. A new page is a new session, so nothing of theirs can be reached.
let lastSign = null;
for (const sign of ["pointerdown", "keydown", "input", "wheel"]) {
  addEventListener(sign, () => { lastSign = performance.now(); }, { capture: true, passive: true });
}
history.scrollRestoration = "manual";
setInterval(() => {
  if (lastSign === null) return;
  if (document.querySelector(".chat-streaming")) lastSign = performance.now(); // they are reading
  if (performance.now() - lastSign < IDLE_SECONDS * 1000) return;
  lastSign = null;
  localStorage.clear();
  sessionStorage.clear();
  location.replace(location.pathname + location.search);
}, 500);
