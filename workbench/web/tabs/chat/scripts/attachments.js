// The documents that are attached to a conversation. The server keeps the files, and the conversation their ids.

import { fill } from "./basics.js";
import { h, iconButton } from "./dom.js";

/** @param {import("./types.js").App} app */
export function createAttachments(app, onProblem) {
  const { words, conversations, config } = app;
  const element = h("", { id: "chat-documents" });
  const button =
    config.takesDocuments && iconButton("clip", words.attachDocument, pick, { id: "chat-attach-document" });
  const attachments = { element, button, take, draw, reading: null };
  const arriving = new Set();
  let drawn = "";

  const documentsOf = (id) => app.store.conversations.get(id)?.documents ?? [];
  const without = (id, one) => documentsOf(id).filter((other) => other.id !== one.id);

  function pick() {
    const input = h("input", { type: "file", multiple: true, onchange: () => [...input.files].forEach(add) });
    input.click();
  }

  // Whether a file that was dropped or pasted is taken as a document.
  function take(file) {
    const isOurs = config.takesDocuments && !file.type.startsWith("image/") && !/\.hei[cf]$/i.test(file.name);
    if (isOurs) add(file);
    return isOurs;
  }

  // One after another. Each goes to the conversation that was open when it was given.
  function add(file) {
    const open = app.ready.then(() => {
      app.notices.clearProblem();
      const upload = { name: file.name, conversation: conversations.current().id };
      arriving.add(upload);
      draw();
      return upload;
    });
    const reading = Promise.all([open, attachments.reading]).then(async ([upload]) => {
      await send(file, upload.conversation);
      arriving.delete(upload);
      if (attachments.reading === reading) attachments.reading = null;
      draw();
    });
    attachments.reading = reading;
  }

  async function send(file, id) {
    if (!app.server.fits(file)) return onProblem(fill(words.documentTooLarge, { name: file.name }));
    const answer = await app.server.call("POST", `attach?name=${encodeURIComponent(file.name)}`, { body: file });
    if (!answer || answer.problem) return onProblem(answer?.problem ?? words.unreachable);
    conversations.update(id, { documents: [...without(id, answer.document), answer.document] });
    if (answer.omissions.length) app.notices.problem(answer.omissions.slice(0, 3).join(" "));
  }

  function draw() {
    const { id } = conversations.current();
    const documents = documentsOf(id);
    const uploads = [...arriving].filter((upload) => upload.conversation === id);
    const state = JSON.stringify([id, documents, uploads]);
    if (state === drawn) return;
    drawn = state;
    const chip = (one) => {
      const remove = () => conversations.update(id, { documents: without(id, one) });
      const label = fill(words.removeDocument, { name: one.name });
      return h(".chat-document", {}, h("span", { title: one.name }, one.name), iconButton("close", label, remove));
    };
    element.replaceChildren(
      ...(documents.length ? [h("span", {}, words.fromDocuments), ...documents.map(chip)] : []),
      ...uploads.map(({ name }) => h("span", { role: "status" }, `${fill(words.readingDocument, { name })}…`)),
    );
  }

  return attachments;
}
