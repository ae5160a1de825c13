// Work of which only the newest run matters.

import { withControls } from "./advice.js";

export class Latest {
  #controller = new AbortController();
  #last = null;

  /** `outlet` is the element that shows a run's error. */
  constructor(outlet) {
    this.outlet = outlet;
  }

  /** Aborts the run before. `delay` lets a moving slider settle first. */
  run(task, delay = 0) {
    this.cancel();
    const { signal } = (this.#controller = new AbortController());
    const work = async () => {
      if (delay) await sleep(delay, signal);
      await task(signal);
    };
    this.#last = work().catch((error) => {
      if (!signal.aborted) this.outlet.replaceChildren(...withControls(error.message));
    });
  }

  /** Resolves when no run is under way. */
  async settled() {
    for (let awaited; awaited !== this.#last;) await (awaited = this.#last);
  }

  cancel() {
    this.#controller.abort();
    this.outlet.textContent = "";
  }
}

export async function sleep(milliseconds, signal) {
  await new Promise((resolve) => setTimeout(resolve, milliseconds));
  signal.throwIfAborted();
}
