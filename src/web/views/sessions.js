// Live user sessions: each pool's count at this moment, and its last hour.

import { get } from "../api.js";
import { colorAt, timeChart } from "../chart.js";
import { div, el, span } from "../dom.js";
import { counted, figure, number } from "../format.js";
import { card, heading, table } from "../parts.js";
import { addressOf, link } from "../route.js";
import { invitation } from "./welcome.js";

const CHARTS = 6;

/** @param {Pool} pool @returns {Name} */
const gaugeOf = (pool) => ({ name: pool.gauge, type: "gauge" });

/** @type {View} */
export async function sessions(signal) {
  const { active, pools } = await get("sessions", {}, signal);
  if (!pools.length) {
    const text = "A session is live from its first heartbeat until they stop. With the default prefix, this is one:";
    return invitation("No live sessions", [[text, "send", "'sessions.web:user-42|s'"]], signal);
  }
  const others = pools.sort((one, other) => other.active - one.active).slice(CHARTS);
  const rows = others.map((pool) => [link(addressOf(gaugeOf(pool)), pool.name), figure(pool.active)]);
  return [
    heading(
      "Sessions",
      `${number(active)} live now in ${counted(pools.length, "pool")}, over all daemons of this store`,
    ),
    div("pair", await Promise.all(pools.slice(0, CHARTS).map((pool, place) => poolCard(pool, place, signal)))),
    rows.length > 0 && card("Smaller pools", null, table(["Pool", "Live"], rows)),
  ];
}

/** @param {Pool} pool @param {number} place @param {AbortSignal} signal */
async function poolCard(pool, place, signal) {
  const [{ name, active }, gauge] = [pool, gaugeOf(pool)];
  const { step, series } = await get("query", { ...gauge }, signal);
  const line = series.find((line) => line.name === gauge.name);
  const trace = line && { label: "most at once", color: colorAt(place), values: line.points.map((point) => point.max) };
  return el(
    "section",
    { className: "card pool" },
    div("card-head", el("h2", {}, name), Object.assign(link(addressOf(gauge), "History ›"), { className: "faint" })),
    div(
      "value",
      figure(active),
      span("note", "live now"),
      line && span("note", "Last hour: peak ", figure(line.total.max), ", mean ", figure(line.total.mean)),
    ),
    trace && timeChart(line.points, step, [trace], false),
  );
}
