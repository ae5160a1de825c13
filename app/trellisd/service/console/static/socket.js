// One connection to /v1/stream.

import { obstacle, serverUrl } from "./health.js";
import { currentKey } from "./key.js";

/**
 * Starts a stream with `settings`. `onReply(reply, send)` hears `ready` and each `commit`.
 * Resolves when the socket closes, with the server's error if there was one.
 */
export function runStream(settings, onReply, signal) {
  const socket = new WebSocket(`${serverUrl.replace(/^http/, "ws")}v1/stream`);
  const send = (message) => socket.send(JSON.stringify(message));
  const start = { type: "start", ...settings, api_key: currentKey() || undefined };
  const { promise, resolve } = Promise.withResolvers();

  // A server that hangs would not answer the closing either, so nothing waits for that.
  function end(error = null) {
    socket.onmessage = null;
    socket.close();
    signal.removeEventListener("abort", abandon);
    removeEventListener("obstacle", abandonIfCutOff);
    resolve(error);
  }
  const abandon = () => end();
  const abandonIfCutOff = () => obstacle() && end();

  signal.addEventListener("abort", abandon);
  addEventListener("obstacle", abandonIfCutOff);
  socket.onopen = () => send(start);
  socket.onclose = abandon;
  socket.onmessage = ({ data }) => {
    const reply = JSON.parse(data);
    if (reply.type === "error") end(reply);
    else onReply(reply, send);
  };
  return promise;
}
