// Work of which only the newest run matters.

export class Latest {
  #controller = new AbortController();

  /** `outlet` is the element that shows a run's error. */
  constructor(outlet) {
    this.outlet = outlet;
  }

  /** Aborts the run before. `delay` lets a moving slider settle first. */
  async run(task, delay = 0) {
    this.cancel();
    const { signal } = (this.#controller = new AbortController());
    try {
      if (delay) await sleep(delay, signal);
      await task(signal);
    } catch (error) {
      if (!signal.aborted) this.outlet.textContent = error.message;
    }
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
