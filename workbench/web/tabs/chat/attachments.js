// Runs once, in the tray's gr.HTML, after picture_sources.js. `props.value` is the list of data URLs.
const main = element.closest("#chat-main");
const sources = pictureSources({
  zone: main,
  words: props.words,
  mostBytes: props.most_bytes,
  mostPixels: props.most_pixels,
  onPicture(url) {
    if (props.value.length >= props.most_pictures) props.problem = props.words.tooMany;
    else props.value = [...props.value, url];
  },
  onProblem(sentence) { props.problem = sentence; },
});

for (const type of ["paste", "drop", "click", "keydown"]) {
  main.addEventListener(type, () => { if (props.problem) props.problem = ""; }, { capture: true });
}

main.addEventListener("click", (event) => {
  if (event.target.closest("#chat-attach")) sources.pick();
  if (event.target.closest("#chat-camera")) sources.camera();
  const remove = event.target.closest("[data-remove]");
  if (remove) props.value = props.value.filter((_, index) => index !== Number(remove.dataset.remove));
});

// A message sent right after a paste waits for its picture.
let waiting = false;
async function holdBack(event) {
  const isEnter = event.key === "Enter" && !event.shiftKey && !event.isComposing && event.target.closest("#chat-message");
  if (!sources.reading || !(isEnter || (event.type === "click" && event.target.closest("#chat-send")))) return;
  event.preventDefault();
  event.stopPropagation();
  if (waiting) return;
  waiting = true;
  while (sources.reading) await sources.reading;
  await new Promise(requestAnimationFrame);
  waiting = false;
  if (!props.problem) main.querySelector("#chat-send").click();
}
for (const type of ["keydown", "click"]) main.addEventListener(type, holdBack, { capture: true });

// The second click of a double click would send the message again, or stop its reply.
main.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("#chat-compose button")) event.stopImmediatePropagation();
}, { capture: true });
