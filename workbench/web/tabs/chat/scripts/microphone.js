// Press to talk. The button appears if the server has a speech model. The sound goes to that server and is not kept.

import { h, icon, once, textButton } from "./dom.js";

const LONGEST_MS = 29_000; // what Whisper hears at once
const PATIENCE_MS = 8000; // for the first word
const PAUSE_MS = 1200; // the silence that ends a question
const HELD_MS = 700; // a longer press talks until it is let go
const TICK_MS = 50;
const QUIETEST_VOICE = 0.008;
const REASONS = { NotAllowedError: "denied", SecurityError: "denied", NotFoundError: "missing" };

/**
 * Puts its button before `sendButton`, and calls `onWords` with what was said.
 * @param {import("./types.js").App} app
 */
export async function addMicrophone(app, sendButton, onWords) {
  const words = (await app.server.call("GET", "speech"))?.words;
  if (!words) return;
  const button = h("button.chat-icon", { type: "button", id: "chat-microphone" }, icon("microphone"));
  const label = h("span", { role: "status" });
  const level = h("i", { "aria-hidden": "true" });
  const status = h("", { id: "chat-hearing" }, level, label, textButton(words.cancel, cancel));
  /** The one recording that is under way or being transcribed. */
  let take = null;
  let heldSince = null;

  function show(state) {
    const name = state === "listening" ? words.done : words.speak;
    Object.assign(button, { title: name, ariaLabel: name });
    button.dataset.state = status.dataset.state = state;
    status.hidden = !words[state];
    label.textContent = words[state] ?? "";
  }

  function cancel() {
    take?.release?.();
    take = null;
    show("idle");
  }

  function fail(sentence) {
    cancel();
    app.notices.problem(sentence);
  }

  async function start() {
    app.notices.clearProblem();
    if (!navigator.mediaDevices) return fail(words.insecure);
    const own = {};
    take = own;
    try {
      const stream = await navigator.mediaDevices.getUserMedia({ audio: true });
      own.release = () => {
        for (const track of stream.getTracks()) track.stop();
      };
      if (take === own) record(own, stream);
      else own.release();
    } catch (error) {
      if (take === own) fail(words[REASONS[error.name] ?? "failed"]);
    }
  }

  function record(own, stream) {
    const [pieces, closeStream] = [[], own.release];
    const recorder = new MediaRecorder(stream);
    recorder.ondataavailable = ({ data }) => pieces.push(data);
    // Also when the microphone is unplugged.
    recorder.onstop = () => take === own && transcribe(own, new Blob(pieces));
    const stopWatching = watchVoice(stream, (loudness, isOver, isFull) => {
      level.style.setProperty("--level", String(Math.min(1, Math.sqrt(loudness) * 2.5)));
      if (isFull || (isOver && heldSince === null)) own.finish();
    });
    own.finish = () => recorder.state === "inactive" || recorder.stop();
    own.release = () => {
      own.finish();
      stopWatching();
      closeStream();
    };
    recorder.start();
    show("listening");
    app.server.call("POST", "speech"); // the model loads meanwhile
  }

  async function transcribe(own, recording) {
    own.release();
    show("working");
    const answer = recording.size ? await app.server.call("POST", "speech", { body: recording }) : { text: "" };
    if (take !== own) return;
    if (!answer?.text) return fail(answer ? (answer.problem ?? words.nothing) : words.unreachable);
    cancel();
    onWords(answer.text);
  }

  // A finger and a mouse act on the way down, so that holding works. A keyboard or a screen reader only clicks.
  let startedAt = 0;
  function press() {
    if (!take) {
      startedAt = performance.now();
      start();
    } else if (performance.now() - startedAt > HELD_MS) take.finish?.(); // sooner, it is half of a double tap
  }
  button.onpointerdown = (event) => {
    if (event.button) return;
    button.setPointerCapture(event.pointerId);
    heldSince = performance.now();
    press();
  };
  button.onpointerup = () => {
    if (heldSince !== null && performance.now() - heldSince > HELD_MS) take?.finish?.();
  };
  button.onlostpointercapture = () => {
    heldSince = null;
  };
  button.onclick = once((event) => event.detail || press());
  button.oncontextmenu = (event) => event.preventDefault();
  sendButton.addEventListener("click", () => take?.finish?.());
  addEventListener("keydown", (event) => event.key === "Escape" && cancel());

  show("idle");
  sendButton.before(button);
  sendButton.parentElement.before(status);
}

/** Reports the loudness, whether the speaker has finished or never began, and whether time is up. Returns its stop. */
function watchVoice(stream, report) {
  const context = new AudioContext();
  const analyser = new AnalyserNode(context);
  context.createMediaStreamSource(stream).connect(analyser);
  const samples = new Float32Array(analyser.fftSize);
  const began = performance.now();
  let [background, loudTicks, lastLoud] = [Infinity, 0, began];
  const timer = setInterval(() => {
    analyser.getFloatTimeDomainData(samples);
    const loudness = Math.sqrt(samples.reduce((sum, value) => sum + value * value, 0) / samples.length);
    const now = performance.now();
    // The quietest moment so far, creeping up so that it follows a room that gets louder.
    if (loudness) background = Math.min(loudness, background * 1.03);
    if (loudness > Math.max(QUIETEST_VOICE, 3 * background)) [loudTicks, lastLoud] = [loudTicks + 1, now];
    const isOver = loudTicks > 3 ? now - lastLoud > PAUSE_MS : now - began > PATIENCE_MS;
    report(loudness, isOver, now - began > LONGEST_MS);
  }, TICK_MS);
  return () => {
    clearInterval(timer);
    if (context.state !== "closed") context.close().catch(() => {});
  };
}
