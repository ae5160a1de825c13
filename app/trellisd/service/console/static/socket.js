// One connection to /v1/stream.

import { serverUrl } from "./http.js";
import { currentKey } from "./key.js";

/**
 * Starts a stream with `settings`. `onReply(reply, send)` hears `ready` and each `commit`.
 * Resolves when the socket closes, with the server's error if there was one.
 */
export function runStream(settings, onReply, signal) {
  const socket = new WebSocket(`${serverUrl.replace(/^http/, "ws")}v1/stream`);
  const send = (message) => socket.send(JSON.stringify(message));
  const start = { type: "start", ...settings, api_key: currentKey() || undefined };
  const close = () => socket.close();
  let error = null;

  signal.addEventListener("abort", close);
  socket.onopen = () => send(start);
  socket.onmessage = ({ data }) => {
    const reply = JSON.parse(data);
    if (reply.type !== "error") return onReply(reply, send);
    error = reply;
    close();
  };
  return new Promise((resolve) => {
    socket.onclose = () => {
      signal.removeEventListener("abort", close);
      resolve(error);
    };
  });
}
