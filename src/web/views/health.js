// How this daemon is doing: problems with their remedies, rejected lines, drops, cardinality and limits.

import { get } from "../api.js";
import { div, el, span } from "../dom.js";
import { bytes, clock, figure } from "../format.js";
import { card, heading, nothing, notice, table, tile, tiles } from "../parts.js";
import { addressOf, link, zone } from "../route.js";

/** @param {string} time */
const when = (time) => clock(zone()).full(Date.parse(time) / 1000);

/** A count that should be 0. @param {number} count */
const alarm = (count) => span(count ? "alarm warn" : "", figure(count));

/** @type {View} */
export async function health(signal) {
  const [status, top] = await Promise.all([get("status", {}, signal), get("top", {}, signal)]);
  return [
    heading("Health", `This daemon, version ${status.version}, since it started on ${when(status.started)}`),
    problems(status),
    summary(status),
    rejections(status),
    cardinality(top),
    div("pair", limits(status), div("stack", drops(status), connections(status))),
  ];
}

/** @param {Status} status */
function problems({ problems }) {
  if (!problems.length) return notice("good", "All is well", "Nothing was rejected, dropped or refused.");
  return problems.map(({ severity, message, remedy }) =>
    notice(severity === "error" ? "bad" : "warn", message, remedy),
  );
}

/** @param {Status} status */
function summary({ store, spool, lines, drops, series }) {
  return tiles(
    tile("Store", span(`alarm ${store.up ? "good" : "bad"}`, store.up ? "Up" : "Down")),
    tile("Lines received", figure(lines.received)),
    tile("Lines rejected", alarm(lines.rejected)),
    tile("UDP drops", alarm(drops.udp)),
    tile("Live series", figure(series)),
    tile("Spool", bytes(spool.bytes)),
  );
}

/** @param {Status} status */
function rejections({ rejections, lines }) {
  const rows = rejections.map(({ line, explanation, sender, time, count }) => [
    el("code", { className: "wide" }, line),
    span("wide", explanation),
    span("whole", sender),
    span("whole", when(time)),
    figure(count),
  ]);
  const reasons = Object.entries(lines.rejected_by_reason).map(([reason, count]) =>
    span("badge reason", `${reason} `, figure(count)),
  );
  return (
    rows.length > 0 &&
    card("Rejected lines", div("controls", reasons), table(["Line", "Why", "Sender", "Last seen", "Times"], rows, 4))
  );
}

/** @param {Top} top */
function cardinality({ busiest, widest, tags }) {
  const named = (/** @type {string} */ name) => link(addressOf({ name }), name);
  /** @type {(title: string, heads: string[], rows: Child[][]) => Node} */
  const list = (title, heads, rows) =>
    card(title, null, rows.length ? table(heads, rows, heads.length - 1) : nothing("None yet."));
  return div(
    "triple",
    list(
      "Busiest names",
      ["Name", "Samples"],
      busiest.map(({ name, samples }) => [named(name), figure(samples)]),
    ),
    list(
      "Names with the most series",
      ["Name", "Series"],
      widest.map(({ name, series }) => [named(name), figure(series)]),
    ),
    list(
      "Tags with the most values",
      ["Name", "Tag", "Values"],
      tags.map(({ name, tag, values }) => [named(name), span("whole", tag), figure(values)]),
    ),
  );
}

/** @param {Status} status */
function limits({ limits }) {
  const rows = limits.map(({ name, unit, cap, use, refusals }) => {
    const amount = unit === "bytes" ? bytes : figure;
    const meter = el("progress", { max: cap, value: use, ariaLabel: name, className: use > cap * 0.9 ? "warn" : "" });
    return [span("whole", name), meter, amount(use), amount(cap), alarm(refusals)];
  });
  return card("Limits", null, table(["Setting", "", "Use", "Cap", "Refused"], rows, 2));
}

/** @param {Status} status */
function drops({ drops, lines }) {
  const rows = [
    ["Datagrams that the kernel dropped", alarm(drops.udp)],
    ["Lines that a closing connection cut short", alarm(drops.stream_fragments)],
    ["Batches that never reached the store", alarm(drops.spool_batches)],
    ["Entries that the store lost or refused", alarm(drops.store_entries)],
    ["Lines that a mapping rule dropped", figure(lines.dropped_by_mapping)],
    ["Events, which are not stored", figure(lines.events)],
  ];
  return card("Drops", null, table(["What", "Count"], rows));
}

/** @param {Status} status */
function connections({ store, listeners, drops, spool }) {
  const rows = [
    ...listeners.map((listener) => ["Listening", el("code", {}, listener)]),
    ["Receive buffer", bytes(drops.receive_buffer_bytes)],
    ["Store", el("code", {}, store.url)],
    ["Last write", store.last_write ? when(store.last_write) : "none yet"],
    ["Batches waiting", figure(spool.batches)],
  ];
  return card("In and out", null, table(["What", "State"], rows, 2));
}
