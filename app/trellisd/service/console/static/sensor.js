// The demo's made-up sensor, and the model that describes it.

const STAY = 0.97;
const MOVE = 0.01;
const NOISE = 5.5;

export const LEVELS = [10, 20, 30, 40];

export const MODEL = {
  states: ["idle", "low", "medium", "high"],
  initial: LEVELS.map(() => 1 / LEVELS.length),
  transitions: LEVELS.map((from) => LEVELS.map((to) => (from === to ? STAY : MOVE))),
  emission: { type: "gaussian", means: LEVELS, variances: LEVELS.map(() => NOISE ** 2) },
};

/** Endless `{ state, reading }` steps, the same on every visit. */
export function* sensor(seed = 7) {
  const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
  const normal = () => Math.sqrt(-2 * Math.log(random())) * Math.cos(2 * Math.PI * random());
  for (let state = 1; ; state = (state + 1 + Math.floor(3 * random())) % LEVELS.length) {
    for (let left = 12 + 36 * random(); left > 0; left--) {
      yield { state, reading: Math.round(10 * (LEVELS[state] + NOISE * normal())) / 10 };
    }
  }
}

export const take = (steps, count) => Array.from({ length: count }, () => steps.next().value);
