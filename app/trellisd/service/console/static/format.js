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

const rough = formatter({ maximumSignificantDigits: 3 });

/** To three digits. */
export function about(value) {
  const size = Math.abs(value);
  if (size >= 1e7 || (size && size < 1e-4)) return withMinus(scientific(value));
  return withMinus((size >= 1000 ? whole : rough)(value || 0));
}

const UNITS = Object.entries({ day: 86400, hour: 3600, minute: 60, second: 1 });

/** The name and the length of the unit that suits a number of seconds. */
export const unitFor = (seconds) => UNITS.find(([, size]) => seconds >= 2 * size) ?? UNITS.at(-1);

export function duration(seconds) {
  const [name, size] = unitFor(seconds);
  const count = about(seconds / size);
  return `${count} ${name}${count === "1" ? "" : "s"}`;
}

/** Writes Unix seconds with these `Intl` options. */
export function dateWriter(options, timeZone) {
  const { format } = new Intl.DateTimeFormat("en-GB", { ...options, timeZone: timeZone || "UTC" });
  return (seconds) => (Math.abs(seconds) < 8e12 ? format(seconds * 1000) : tick(seconds));
}

export const MOMENT = { dateStyle: "medium", timeStyle: "medium" };

/** A time that is only a number. It may be a year, which takes no comma. */
export const plainTime = (value) => withMinus(String(Number(value.toPrecision(13))));
