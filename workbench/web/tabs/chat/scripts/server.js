// Calls to routes.py. An answer that refuses has `problem`; a server that cannot be reached gives null.
function serverCalls(app) {
  const { config, words } = app;
  const root = location.origin + location.pathname.replace(new RegExp(`(/${config.language})?/?$`), "");
  const FROM_A_PROXY = [502, 503, 504];

  async function call(method, path, { body, key } = {}) {
    const content = body instanceof Blob ? body : JSON.stringify(body);
    if (content && new Blob([content]).size > config.mostBytes) return { problem: words.tooLong };
    try {
      // A connection that drops silently would otherwise hang for minutes.
      const signal = AbortSignal.timeout(content ? 120_000 : 20_000);
      const headers = key ? { "Reply-Key": key } : {};
      const response = await fetch(`${root}/page/${config.language}/chat/${path}`, { method, headers, body: content, signal });
      if (FROM_A_PROXY.includes(response.status)) return null;
      if (response.ok) return await response.json();
      const refusal = await response.json().catch(() => null);
      return { problem: refusal?.error?.message ?? `HTTP ${response.status}` };
    } catch {
      return null;
    }
  }

  return { root, call };
}
