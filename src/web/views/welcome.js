// An empty view: it says what to send, in commands that fit this daemon's address.

import { get } from "../api.js";
import { div, el } from "../dom.js";
import { command } from "../parts.js";

const USUAL = "udp 127.0.0.1:8125";

/** How a command on the daemon's host reaches a listener, such as `udp 0.0.0.0:9125`. @param {string} listener */
function flagsFor(listener) {
  const local = listener.replace(" 0.0.0.0:", " 127.0.0.1:").replace(" [::]:", " [::1]:");
  const [kind, address] = local.split(/ (.*)/);
  const quoted = /^[\w./:-]+$/.test(address) ? address : `'${address.replaceAll("'", "'\\''")}'`;
  return local === USUAL ? [] : [`--${kind}`, quoted];
}

/**
 * @param {string} title
 * @param {[text: string, subcommand: string, ...operands: string[]][]} steps
 * @param {AbortSignal} signal
 */
export async function invitation(title, steps, signal) {
  const { listeners } = await get("status", {}, signal);
  const flags = flagsFor(listeners[0] ?? USUAL);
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
