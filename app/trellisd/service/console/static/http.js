// Calls to the server. A refusal is thrown as an Error with the server's own words.

import { checkHealth, serverUrl, untilReady } from "./health.js";
import { currentKey, replaceKey } from "./key.js";
import { sleep } from "./latest.js";

const RETRIES = 3;

class ConnectionLost extends Error {}

/**
 * `body` is a document or a Blob. `onProgress` asks for server-sent events.
 * Every call is safe to repeat, so one that meets an outage waits for the server to come back.
 */
export async function request(method, path, { body, signal, onProgress }) {
  const options = {
    method,
    signal,
    body: body instanceof Blob ? body : JSON.stringify(body),
    headers: {
      accept: onProgress ? "text/event-stream" : "application/json",
      "content-type": body instanceof Blob ? "application/octet-stream" : "application/json",
    },
  };
  for (let retries = 0; ;) {
    try {
      const reply = await answerOf(await admitted(path, options), onProgress);
      signal.throwIfAborted();
      return reply;
    } catch (error) {
      signal.throwIfAborted();
      if (!(error instanceof ConnectionLost)) throw error;
      if (!(await checkHealth())) await untilReady(signal);
      else if (retries++ < RETRIES) await sleep(1000, signal);
      else throw error;
    }
  }
}

function lost() {
  throw new ConnectionLost("The connection ended before the answer came. Try again.");
}

/** The first response that does not ask for a key. */
async function admitted(path, options) {
  for (;;) {
    const key = currentKey();
    if (key) options.headers.authorization = `Bearer ${key}`;
    const response = await fetch(serverUrl + path, options).catch(lost);
    if (response.status !== 401) return response;
    await replaceKey(key);
  }
}

async function answerOf(response, onProgress) {
  const { ok, status } = response;
  if (status === 204) return null;
  if (ok) return onProgress ? followEvents(response, onProgress) : response.json().catch(lost);
  const problem = await response.json().catch(() => ({})); // a proxy's refusal is not JSON
  throw refusal({ detail: `The server answered with status ${status}.`, status, ...problem });
}

function refusal({ detail, status }) {
  const passing = status >= 502 && status <= 504;
  return Object.assign(new (passing ? ConnectionLost : Error)(detail), { status });
}

/** What a GET answers, or null if there is no such thing. */
export const lookUp = (path, signal) =>
  request("GET", path, { signal }).catch((error) =>
    error.status === 404 ? null : Promise.reject(error),
  );

/** EventSource can send neither a body nor a key, so the events are read here. */
async function followEvents(response, onProgress) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = []; // the pieces of a line, which may be many megabytes long
  let name;
  for (;;) {
    const { done, value } = await reader.read().catch(lost);
    if (done) lost();
    for (const [at, piece] of value.split("\n").entries()) {
      if (at) {
        const line = unfinished.join("");
        unfinished = [];
        if (line.startsWith("event: ")) name = line.slice("event: ".length);
        if (line.startsWith("data: ")) {
          const data = JSON.parse(line.slice("data: ".length));
          if (name === "result") return data;
          if (name === "error") throw refusal(data);
          onProgress(data);
        }
      }
      unfinished.push(piece);
    }
  }
}
