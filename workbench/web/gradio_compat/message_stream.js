// Keeps a call from waiting for its answer forever.
//
// All answers reach the page over one stream, which the server closes whenever it has no call left. If a new call
// is accepted while that notice is on its way, Gradio's client takes the stream for open, and then closes it.
// So the notice is held back, and the stream is continued for as long as any call still lacks its answer.
const plainFetch = window.fetch.bind(window);
const unanswered = new Set();
const answeredEarly = new Set();
let callsBeingSent = 0;

async function sendCall(resource, options) {
  callsBeingSent++;
  try {
    const response = await plainFetch(resource, options);
    const id = response.ok && (await response.clone().json()).event_id;
    if (id && !answeredEarly.delete(id)) unanswered.add(id);
    return response;
  } finally {
    callsBeingSent--;
  }
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const events = (unfinished + read.value).split("\n\n");
    unfinished = events.pop();
    yield* events;
  }
}

async function* continuedEvents(response, request) {
  while (true) {
    let closing = null;
    for await (const event of eventsOf(response)) {
      const [, kind, id] = event.match(/^data: \{"msg":"(\w+)"(?:,"event_id":"(\w+)")?/) ?? [];
      if (kind === "process_completed" && !unanswered.delete(id)) answeredEarly.add(id);
      if (kind === "close_stream") closing = event;
      else yield event;
    }
    if (!closing) throw new Error("The stream of answers was cut.");
    if (!unanswered.size && !callsBeingSent) return yield closing;
    response = await plainFetch(request);
  }
}

// Gradio's client learns of a cut stream only through a call that is waiting, and then connects again.
// With none waiting it would take the stream for open, and no later call would get its answer.
async function* closedIfCut(events) {
  try {
    yield* events;
  } catch (error) {
    if (unanswered.size) throw error;
    yield 'data: {"msg":"close_stream"}';
  }
}

async function openStream(request) {
  const response = await plainFetch(request);
  if (!response.ok) return response;
  const events = closedIfCut(continuedEvents(response, request));
  const text = new ReadableStream({
    async pull(stream) {
      const { done, value } = await events.next();
      if (done) stream.close();
      else stream.enqueue(`${value}\n\n`);
    },
  });
  return new Response(text.pipeThrough(new TextEncoderStream()), response);
}

window.fetch = (resource, options) => {
  const address = resource.url ?? String(resource);
  if (address.includes("/gradio_api/queue/join")) return sendCall(resource, options);
  if (address.includes("/gradio_api/queue/data")) return openStream(new Request(resource, options));
  return plainFetch(resource, options);
};
