// Calls to the server. A refusal is thrown as an Error with the server's own words.

import { currentKey, replaceKey } from "./key.js";
import { sleep } from "./latest.js";

const BUSY_RETRIES = 3;

/** Relative to the page, so that a proxy may serve it all under a path. */
export const serverUrl = new URL(".", location.href).href;

/** `body` is a document or a file. `onProgress` asks for server-sent events. */
export async function request(method, path, { body, signal, onProgress }) {
  const response = await admitted(path, {
    method,
    signal,
    body: body instanceof Blob ? body : JSON.stringify(body),
    headers: { accept: onProgress ? "text/event-stream" : "application/json" },
  });
  if (!response.ok) {
    const problem = await response.json().catch(() => ({})); // a proxy's refusal is not JSON
    throw new Error(problem.detail ?? `The server answered with status ${response.status}.`);
  }
  const reply = await (onProgress ? followEvents(response, onProgress) : response.json());
  signal.throwIfAborted();
  return reply;
}

/** The first response that neither asks for a key nor asks to retry. */
async function admitted(path, options) {
  for (let retries = 0; ;) {
    const key = currentKey();
    if (key) options.headers.authorization = `Bearer ${key}`;
    const response = await fetch(serverUrl + path, options).catch(() => {
      throw new Error("The server cannot be reached. Check that it is running, and try again.");
    });
    if (response.status === 401) await replaceKey(key);
    else if (response.status === 503 && retries++ < BUSY_RETRIES) await sleep(1000, options.signal);
    else return response;
  }
}

/** EventSource can send neither a body nor a key, so the events are read here. */
async function followEvents(response, onProgress) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const events = (rest + chunk.value).split("\n\n");
    rest = events.pop();
    for (const event of events) {
      const [, name, data] = event.match(/^event: (\w+)\ndata: (.*)$/s) ?? [];
      if (name === "result") return JSON.parse(data);
      if (name === "error") throw new Error(JSON.parse(data).detail);
      if (name === "progress") onProgress(JSON.parse(data));
    }
  }
  throw new Error("The connection ended before the answer came. Try again.");
}
