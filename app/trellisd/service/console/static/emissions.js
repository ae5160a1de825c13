// What a model's emission reads, by what the server's registry says of each family.

import { FAMILIES } from "./registry.js";

const partsOf = (emission) => emission.parts ?? [emission];
const axesOf = (part) => Object.entries(FAMILIES[part.type].axes).filter(([name]) => part[name]);

/** `{ name, symbols }` for each value of a reading. Either may be undefined. */
export function featuresOf(emission) {
  const features = partsOf(emission).flatMap((part) => {
    const [name, axes] = axesOf(part).find(([, axes]) => axes.at(-1) === "features") ?? [];
    const width = name ? axes.slice(1).reduce(([first]) => first, part[name]).length : 1;
    return Array.from({ length: width }, (_, at) => ({
      name: part.features?.[at],
      symbols: part.symbols,
    }));
  });
  const order = emission.parts && emission.features;
  return order ? order.map((name) => features.find((each) => each.name === name)) : features;
}

/** Whether a score depends on earlier readings. */
export const looksBack = (emission) =>
  partsOf(emission).some((part) => axesOf(part).some(([, axes]) => axes.includes("order")));

/** The emission of only these states, in this order. */
export function ofStates(emission, states) {
  if (emission.parts)
    return { ...emission, parts: emission.parts.map((part) => ofStates(part, states)) };
  const rows = axesOf(emission).map(([name]) => [name, states.map((at) => emission[name][at])]);
  return { ...emission, ...Object.fromEntries(rows) };
}
