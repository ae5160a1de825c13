// Numbers as the page shows them.

const formatter = (options) => new Intl.NumberFormat("en", options).format;
const plain = formatter({ maximumSignificantDigits: 8 });
const scientific = formatter({ notation: "scientific", maximumSignificantDigits: 3 });
const tenths = formatter({
  minimumFractionDigits: 1,
  maximumFractionDigits: 1,
  signDisplay: "negative",
});
const withMinus = (text) => text.replaceAll("-", "−");

export const whole = formatter({ maximumFractionDigits: 0 });

export const counted = (count, noun, plural = `${noun}s`) =>
  `${whole(count)} ${count === 1 ? noun : plural}`;

/** Rounds down, so that 100% means every step. */
export const percent = (share) => `${tenths(Math.floor(share * 1000 + 1e-9) / 10)}%`;

export const score = (value) => withMinus((Math.abs(value) < 1e4 ? tenths : scientific)(value));

export function tick(value) {
  const size = Math.abs(value);
  return withMinus((size >= 1e7 || (size && size < 1e-4) ? scientific : plain)(value || 0));
}
