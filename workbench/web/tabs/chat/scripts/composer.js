// The message box, with its tray of pictures and its buttons.

import { createAttachments } from "./attachments.js";
import { fitToText, h, html, iconButton, isEnter } from "./dom.js";
import { addMicrophone } from "./microphone.js";
import { pictureSources } from "./picture_sources.js";
import { contentOf, picturesOf, textOf } from "./tree.js";

const paragraphs = (...texts) => texts.filter(Boolean).join("\n\n");

/** @param {import("./types.js").App} app */
export function createComposer(app, zone) {
  const { words, drafts, config, conversations } = app;
  const box = h("textarea", {
    rows: 1,
    placeholder: words.placeholder,
    enterKeyHint: "send",
    "aria-label": words.message,
  });
  const tray = h("", { id: "chat-pictures" });
  const sight = h("", { id: "chat-sight", hidden: true });
  const attached = () => conversations.current().attached ?? [];
  const setAttached = (pictures) => conversations.update(conversations.current().id, { attached: pictures });
  const givenBack = new Map(); // by conversation: what has been refused since its last message was sent
  let shownId = null;
  let shownPictures = null;
  let sending = false;
  let wasTurnedAway = false;

  const turnAway = (sentence) => {
    wasTurnedAway = true;
    app.notices.problem(sentence);
  };
  const attachments = createAttachments(app, turnAway);
  const sources = pictureSources({
    zone,
    words,
    takesFiles: !config.kiosk, // a kiosk's files are its desktop user's, and not the visitor's
    mostBytes: config.mostPictureBytes,
    mostPixels: config.mostPixels,
    async redraw(file) {
      const answer = await app.server.call("POST", "picture", { body: file });
      if (!answer?.url) throw new Error(answer?.problem);
      return answer.url;
    },
    onProblem: turnAway,
    onPicture: attach,
    takenElsewhere: attachments.take,
  });
  const pictureButtons = [
    !config.kiosk && iconButton("picture", words.attach, () => sources.pick(), { id: "chat-attach" }),
    iconButton("camera", words.camera, () => sources.camera(), { id: "chat-camera" }),
  ].filter(Boolean);
  const sendButton = iconButton("send", words.send, () => send(), { id: "chat-send" });
  const stopButton = iconButton(
    "stop",
    words.stop,
    () => {
      stop();
      focus();
    },
    { id: "chat-stop", hidden: true },
  );
  const row = h(
    ".chat-compose-row",
    {},
    h(".chat-attaching", {}, attachments.button, pictureButtons),
    h("", { id: "chat-message" }, box),
    stopButton,
    sendButton,
  );
  const element = h("", { id: "chat-compose" }, attachments.element, tray, sight, row);

  addMicrophone(app, sendButton, (spoken) => {
    setText([box.value.trimEnd(), spoken].filter(Boolean).join(" "));
    send();
  });

  // On a touch screen, focus would raise the keyboard over the reply.
  const focus = () => config.kiosk || matchMedia("(pointer: coarse)").matches || box.focus();
  // Only the reply under way: a message that waits behind it then goes out.
  const stop = () =>
    app.replies.stop(
      app
        .path()
        .filter((node) => node.pending && !node.stop)
        .slice(0, 1),
    );

  function setText(text) {
    box.value = text;
    fitToText(box);
  }

  async function attach(url) {
    await app.ready;
    if (attached().length >= config.mostPictures) turnAway(words.tooMany);
    else setAttached([...attached(), url]);
  }

  // A message sent right after a paste waits for its picture.
  async function whenReady(act) {
    if (sending) return;
    sending = true;
    wasTurnedAway = false;
    await app.ready;
    while (sources.reading || attachments.reading) await (sources.reading ?? attachments.reading);
    sending = false;
    if (!wasTurnedAway) act();
  }

  function submit(text) {
    const pictures = attached();
    if (!text.trim() && !pictures.length) return;
    if (pictures.length) setAttached([]);
    givenBack.delete(conversations.current().id);
    if (config.kiosk && matchMedia("(pointer: coarse)").matches) box.blur(); // the keyboard would cover the answer
    app.replies.ask(app.path().at(-1)?.id ?? "", [{ role: "user", content: contentOf(text, pictures) }]);
    focus();
  }

  function send() {
    whenReady(() => {
      submit(box.value);
      drafts.set(conversations.current().id, null);
      setText("");
    });
  }

  const sendExample = (text) => whenReady(() => submit(text));

  // Refused messages stand in the order in which they were sent, before whatever has been typed since.
  function giveBack(id, message) {
    const earlier = givenBack.get(id) ?? { text: "", pictures: 0 };
    const draft = drafts.get(id) ?? "";
    const before = draft.startsWith(earlier.text) ? earlier.text : "";
    const text = paragraphs(before, textOf(message));
    const pictures = [...(app.store.conversations.get(id).attached ?? [])];
    pictures.splice(earlier.pictures, 0, ...picturesOf(message));
    givenBack.set(id, { text, pictures: earlier.pictures + picturesOf(message).length });
    drafts.set(id, paragraphs(text, draft.slice(before.length).replace(/^\n\n/, "")));
    conversations.update(id, { attached: pictures });
    showDraft(id);
  }

  function showDraft(id) {
    if (id !== shownId) return;
    setText(drafts.get(id) ?? "");
    drawButtons();
  }

  box.oninput = () => {
    fitToText(box);
    if (shownId) drafts.set(shownId, box.value || null);
    drawButtons();
  };
  box.onkeydown = (event) => {
    if (isEnter(event)) {
      event.preventDefault();
      send();
    }
  };

  function drawButtons() {
    const hasContent = Boolean(box.value.trim() || tray.firstChild);
    sendButton.hidden = !stopButton.hidden && !hasContent;
    sendButton.classList.toggle("chat-empty", !hasContent);
  }

  function drawTray(pictures) {
    tray.replaceChildren(
      ...pictures.map((src, index) => {
        const remove = () => {
          setAttached(attached().filter((_, other) => other !== index));
          app.notices.clearProblem();
          focus();
        };
        return h("figure", {}, h("img", { src, alt: words.picture }), iconButton("close", words.remove, remove));
      }),
    );
  }

  function draw() {
    const conversation = conversations.current();
    if (shownId !== conversation.id) {
      if (!shownId && box.value) drafts.set(conversation.id, box.value); // typed while the store was opening
      shownId = conversation.id;
      setText(drafts.get(shownId) ?? "");
    }
    if (shownPictures !== conversation.attached) drawTray(attached());
    shownPictures = conversation.attached;
    attachments.draw();
    html(sight, app.model.sight);
    sight.hidden = !tray.firstChild;
    for (const button of pictureButtons) button.hidden = !app.model.sees;
    stopButton.hidden = !app.path().some((node) => node.pending);
    drawButtons();
  }

  return { element, draw, focus, stop, attach, sendExample, showDraft, giveBack };
}
