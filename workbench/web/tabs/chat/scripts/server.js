// Calls to routes.py. An answer that refuses has `problem`; a server that cannot be reached gives null.

import { CONVERSATION_FORM } from "./documents.js";

/** @param {import("./types.js").App} app */
export function serverCalls(app) {
  const { config, words } = app;
  const FROM_A_PROXY = [502, 503, 504];

  const asBlob = (body) => (body instanceof Blob ? body : new Blob([JSON.stringify(body)]));
  const fits = (body) => asBlob(body).size <= config.mostBytes;

  async function call(method, path, { body = undefined, key = "" } = {}) {
    const content = body === undefined ? null : asBlob(body);
    if (content && !fits(content)) return { problem: words.tooLong };
    try {
      // A connection that drops silently would otherwise hang for minutes.
      const signal = AbortSignal.timeout(content ? 120_000 : 20_000);
      const headers = key ? { "Reply-Key": key } : {};
      const response = await fetch(`${config.root}/page/${config.language}/chat/${path}`, {
        method,
        headers,
        body: content,
        signal,
      });
      if (FROM_A_PROXY.includes(response.status)) return null;
      if (response.ok) return await response.json();
      const refusal = await response.json().catch(() => null);
      return { problem: refusal?.error?.message ?? `HTTP ${response.status}` };
    } catch {
      return null;
    }
  }

  // The messages in their order, as several conversations that each fit in a request.
  function inParts(messages, mostInEach = Infinity) {
    const parts = [];
    let room = 0;
    for (const message of messages) {
      const size = asBlob(message).size + 1;
      if (size > room || parts.at(-1).messages.length >= mostInEach) {
        parts.push({ ...CONVERSATION_FORM, messages: [] });
        room = config.mostBytes - asBlob(parts.at(-1)).size;
      }
      parts.at(-1).messages.push(message);
      room -= size;
    }
    return parts;
  }

  return { call, fits, inParts };
}
