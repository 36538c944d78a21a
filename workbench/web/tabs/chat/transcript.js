// Runs once, in the history's gr.HTML, which supplies `element`, `props` and `trigger`.
const log = element.closest("#chat-log");

// Follow the end of the conversation, unless the reader has scrolled up.
let following = true;
let lastTop = 0;
log.addEventListener("scroll", () => {
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  if (atEnd || log.scrollTop < lastTop) following = atEnd;
  lastTop = log.scrollTop;
});

// Each update of a growing reply would fold its reasoning again.
let unfolded = false;
let streaming = false;
new MutationObserver(() => {
  const reply = log.querySelector(".chat-streaming");
  if (reply && !streaming) following = true;
  streaming = Boolean(reply);
  log.closest("#chat").classList.toggle("chat-busy", streaming);
  const reasoning = reply?.querySelector("details");
  if (reasoning) reasoning.open = unfolded;
  if (following) log.scrollTop = log.querySelector(".chat-welcome") ? 0 : log.scrollHeight;
}).observe(log, { childList: true, subtree: true, characterData: true });

function startEditing(button) {
  const question = button.parentElement;
  const form = document.createElement("form");
  const box = Object.assign(document.createElement("textarea"), { value: button.nextElementSibling.textContent, rows: 3 });
  box.ariaLabel = button.textContent;
  const save = Object.assign(document.createElement("button"), { textContent: props.save });
  const cancel = Object.assign(document.createElement("button"), { textContent: props.cancel, type: "button" });
  form.append(box, cancel, save);
  cancel.onclick = () => { form.remove(); button.focus(); };
  form.onsubmit = (event) => {
    event.preventDefault();
    if (!box.value.trim()) return;
    form.remove();
    trigger("edit", { index: Number(button.dataset.index), text: box.value });
  };
  box.onkeydown = (event) => {
    if (event.key === "Escape") cancel.click();
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) { event.preventDefault(); form.requestSubmit(); }
  };
  following = false;
  question.append(form);
  box.focus();
}

function copy(button) {
  // The clipboard API is missing on plain HTTP, which is how a board on the LAN is reached.
  const write = (event) => { event.clipboardData.setData("text/plain", button.dataset.text); event.preventDefault(); };
  document.addEventListener("copy", write, { once: true });
  document.execCommand("copy");
}

log.addEventListener("submit", (event) => {
  const form = event.target.closest(".chat-results");
  if (!form) return;
  event.preventDefault();
  trigger("submit", { place: Number(form.dataset.place), results: [...form.querySelectorAll("textarea")].map((box) => box.value) });
});

// Enter goes on to the next call's result, and from the last one sends them all.
log.addEventListener("keydown", (event) => {
  if (!event.target.matches(".chat-results textarea") || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  const next = event.target.closest("label").nextElementSibling.querySelector("textarea");
  if (next) next.focus();
  else event.target.form.requestSubmit();
});

// On the whole tab, since the API's snippets have Copy buttons too.
log.closest("#chat").addEventListener("click", (event) => {
  if (event.target.closest(".chat-streaming summary")) unfolded = !event.target.closest("details").open;
  const button = event.target.closest("[data-action]");
  if (button?.dataset.action === "example") trigger("example_select", { text: button.textContent });
  if (button?.dataset.action === "edit") startEditing(button);
  if (button?.dataset.action === "copy") copy(button);
  if (button?.dataset.action === "colours") button.ariaPressed = String(button.ariaPressed !== "true");
});
