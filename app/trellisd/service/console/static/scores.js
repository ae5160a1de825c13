// What each state would have scored and paid at one step. A record holds only the winner's.

import { looksBack, ofStates } from "./emissions.js";
import { request } from "./http.js";

const RIVALS = 12;
const HISTORY = 200; // steps that a score may look back on, gaps included

/** `{ state, score, cost }` for the states most worth comparing, the chosen one among them. */
export async function optionsAt(trace, step, signal) {
  const { model, path, breaks, weight } = trace;
  const chances = model.transitions[path[step - 1] ?? trace.before] ?? model.initial;
  const cost = (state) => {
    if (breaks.includes(step)) return 0;
    return chances[state] ? -weight * Math.log(chances[state]) : Infinity;
  };
  const likeliest = [...chances.keys()].sort((a, b) => chances[b] - chances[a]).slice(0, RIVALS);
  const states = [...new Set([path[step], ...likeliest])];
  const scores = await scoresAt(trace, step, states, signal);
  return states.map((state, place) => ({ state, score: scores[place], cost: cost(state) }));
}

/**
 * The server scores the readings, so that no emission is written twice. Under a model that never
 * moves, each of the best paths is one state, and the last reading's score is the difference
 * between that path's totals with and without it.
 */
async function scoresAt(trace, step, states, signal) {
  const emission = ofStates(trace.model.emission, states);
  const model = {
    states: [...states.keys()],
    initial: states.map(() => 1 / states.length),
    transitions: states.map((from) => states.map((to) => Number(from === to))),
    emission,
  };
  const from = looksBack(emission) ? Math.max(0, step - HISTORY) : step;
  const ends = from < step ? [step + 1, step] : [step + 1];
  const sequences = ends.map((end) => ({ observations: trace.rows(from, end) }));
  const body = { model, sequences, transition_weight: 0, n_best: states.length, explain: false };
  const { results } = await request("POST", "v1/decode/batch", { body, signal });

  const [after, before] = results.map((best) => {
    const totals = states.map(() => -Infinity);
    for (const path of [best, ...(best.alternatives ?? [])])
      totals[path.state_ids[0]] = path.total_score;
    return totals;
  });
  return after.map((total, place) => total - (before?.[place] ?? 0));
}
