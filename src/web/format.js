// Numbers and times as people read them. Whole numbers keep every digit; unknown is a dash, never 0.

import { el, span } from "./dom.js";
import { zone } from "./route.js";

const large = new Intl.NumberFormat(undefined, { maximumFractionDigits: 2 });
const small = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 3 });
const extreme = new Intl.NumberFormat(undefined, { notation: "scientific", maximumSignificantDigits: 4 });
const compact = new Intl.NumberFormat(undefined, { notation: "compact", maximumSignificantDigits: 6 });
const percent = new Intl.NumberFormat(undefined, {
  style: "percent",
  signDisplay: "exceptZero",
  maximumFractionDigits: 1,
});

export const SECONDS = { minute: 60, hour: 3600, day: 86_400 };

/** @param {number} value */
const isExtreme = (value) => Math.abs(value) > Number.MAX_SAFE_INTEGER || (value !== 0 && Math.abs(value) < 1e-6);

/** @param {Figure | undefined} value */
export function number(value) {
  if (value == null) return "–";
  if (typeof value === "string") return large.format(BigInt(value));
  return (isExtreme(value) ? extreme : Math.abs(value) < 1 ? small : large).format(value);
}

/** For an axis. @param {number} value */
export const short = (value) => (isExtreme(value) ? extreme : compact).format(value);

/** A number that shows all its digits when pointed at. @param {Figure | undefined} value @param {string} [unit] */
export function figure(value, unit) {
  if (value == null) return el("data", { className: "faint", title: "Not known" }, number(value));
  return el("data", { value: String(value), title: String(value) }, number(value), unit && span("unit", unit));
}

/** @param {Line} line @param {string} field */
export const unitOf = (line, field) => (field === "count" ? undefined : line.unit);

/** @param {Figure | undefined} now @param {Figure | undefined} before */
export function change(now, before) {
  if (now == null || !Number(before)) return figure(null);
  return percent.format((Number(now) - Number(before)) / Math.abs(Number(before)));
}

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return `${large.format(count / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} count @param {string} one @param {string} many */
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;

/** Days are UTC days, wherever they are looked at from. @param {Step} step */
export const zoneOf = (step) => (step === "day" ? "UTC" : zone());

/** Ways to write Unix seconds. @param {string} timeZone */
export function clock(timeZone) {
  const writer = (/** @type {Intl.DateTimeFormatOptions} */ options) => {
    const format = new Intl.DateTimeFormat(undefined, { ...options, timeZone, hourCycle: "h23" });
    return (/** @type {number} */ seconds) => format.format(seconds * 1000);
  };
  return {
    time: writer({ hour: "2-digit", minute: "2-digit" }),
    day: writer({ month: "short", day: "numeric" }),
    weekday: writer({ weekday: "short", month: "short", day: "numeric" }),
    full: writer({ month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", timeZoneName: "short" }),
  };
}

/** The largest known value, or null. @param {(Figure | undefined)[]} values */
export function peak(values) {
  return (
    values.reduce((most, value) => (value != null && (most == null || exceeds(value, most)) ? value : most), null) ??
    null
  );
}

/** @param {number | string} one @param {number | string} other */
function exceeds(one, other) {
  const exact = (/** @type {number | string} */ value) => (typeof value === "string" ? BigInt(value) : value);
  return exact(one) > exact(other);
}
