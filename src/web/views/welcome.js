// An empty view: it says what to send, in commands that fit this daemon's address.

import { get } from "../api.js";
import { div, el } from "../dom.js";
import { command } from "../parts.js";

const USUAL = "127.0.0.1:8125";

/**
 * @param {string} title
 * @param {[text: string, subcommand: string, ...operands: string[]][]} steps
 * @param {AbortSignal} signal
 */
export async function invitation(title, steps, signal) {
  const { listeners } = await get("status", {}, signal);
  const udp = listeners.find((listener) => listener.startsWith("udp "))?.slice(4) ?? USUAL;
  const address = udp.replace(/^0\.0\.0\.0:/, "127.0.0.1:").replace("[::]", "[::1]");
  const flags = address === USUAL ? [] : ["--udp", address.startsWith("[") ? `'${address}'` : address];
  return div(
    "card welcome",
    el("img", { src: "assets/icon.svg", alt: "", width: 48, height: 48 }),
    el("h1", {}, title),
    steps.map(([text, subcommand, ...operands]) => [
      el("p", {}, text),
      command(["tallyd", subcommand, ...flags, ...operands].join(" ")),
    ]),
    el("p", { className: "note" }, `Listening on ${listeners.join(", ")}. This page refreshes by itself.`),
  );
}
