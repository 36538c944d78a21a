// Helpers that have nothing to do with the page: text, time and ids.

export const fill = (template, values) => template.replace(/\{(\w+)\}/g, (field, name) => values[name] ?? field);
export const sleep = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
export const now = () => Date.now() / 1000;
// A reply's id is all that the server asks for, so it must not be guessable. randomUUID is missing on plain HTTP.
export const newId = () =>
  [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
