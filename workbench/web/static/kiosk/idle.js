// Once a visitor has walked away, start afresh. A new page is a new session, so nothing of theirs can be reached.
let lastSign = null;
for (const sign of ["pointerdown", "keydown", "input", "wheel"]) {
  addEventListener(sign, () => { lastSign = performance.now(); }, { capture: true, passive: true });
}
history.scrollRestoration = "manual";
const watch = setInterval(() => {
  if (lastSign === null) return;
  // Someone who follows a reply is reading. One that waits for an absent server could keep their words here for hours.
  if (document.querySelector(".chat-streaming") && !document.querySelector("#chat-offline > *")) lastSign = performance.now();
  if (performance.now() - lastSign < IDLE_SECONDS * 1000) return;
  clearInterval(watch);
  startAfresh();
}, 500);

// The browser's own error page would never try again, so this page stays, emptied, until the server answers.
async function startAfresh() {
  const address = location.pathname + location.search;
  const notice = Object.assign(document.createElement("p"), { id: "kiosk-waiting", role: "status" });
  document.body.replaceChildren(notice);
  localStorage.clear();
  sessionStorage.clear();
  // A proxy answers for a stopped server with a status of 500 or more.
  const answers = () => fetch(address, { cache: "no-store" }).then((reply) => reply.status < 500, () => false);
  while (!(await answers())) {
    notice.textContent = WAITING_TEXT;
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
  location.replace(address);
}
