// The pieces that views are made of.

import { div, el, span } from "./dom.js";
import { address, link } from "./route.js";

/** @param {Child} title @param {Child} about @param {Child} [actions] */
export function heading(title, about, actions) {
  return div("heading", div("title", el("h1", {}, title), el("p", {}, about)), actions && div("actions", actions));
}

/** @param {Kind} kind */
export const badge = (kind) => span(`badge ${kind}`, kind);

/** @param {Child} title @param {Child} aside @param {Child[]} body */
export function card(title, aside, ...body) {
  return el("section", { className: "card" }, div("card-head", el("h2", {}, title), aside), body);
}

/** @param {string} label @param {Child} value @param {Child} [note] */
export const tile = (label, value, note) =>
  div("tile", el("dt", {}, label), el("dd", {}, value), note && el("dd", { className: "note" }, note));

/** @param {Child[]} children */
export const tiles = (...children) => el("dl", { className: "tiles" }, children);

/** The first `texts` columns hold text, and the others numbers. @param {Child[]} heads @param {Child[][]} rows */
export function table(heads, rows, texts = 1) {
  /** @type {(tag: "th" | "td", cells: Child[]) => Node} */
  const row = (tag, cells) =>
    el(
      "tr",
      {},
      cells.map((cell, place) => el(tag, { className: place < texts ? "" : "number" }, cell)),
    );
  return div(
    "scroll",
    el(
      "table",
      {},
      el("thead", {}, row("th", heads)),
      el(
        "tbody",
        {},
        rows.map((cells) => row("td", cells)),
      ),
    ),
  );
}

/** Links, of which one is in force. @param {string} label @param {[string, Params, boolean][]} options */
export function choices(label, options) {
  const links = options.map(([text, changes, isCurrent]) => link(address(changes), text, isCurrent));
  return el("div", { className: "choices", role: "group", ariaLabel: label }, links);
}

/** One of the daemon's messages, with a capital, and with its commands set as code. @param {string} text */
function sentence(text) {
  const parts = text.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1)).split(/`([^`]+)`/);
  return parts.map((part, place) => (place % 2 ? el("code", {}, part) : part));
}

/** @param {"good" | "warn" | "bad"} tone @param {string} title @param {string} text */
export function notice(tone, title, text) {
  return el(
    "div",
    { className: `notice ${tone}`, role: tone === "bad" ? "alert" : "status" },
    el("strong", {}, sentence(title)),
    el("p", {}, sentence(text)),
  );
}

/** @param {unknown} error */
export const failure = (error) =>
  notice("bad", "This cannot be shown", error instanceof Error ? error.message : String(error));

/** @param {Child[]} text */
export const nothing = (...text) => el("p", { className: "nothing" }, text);

/** A button that says for a moment how its work went. @param {string} label @param {string} done @param {() => Promise<unknown>} work */
export function action(label, done, work) {
  const button = el("button", { ariaLabel: label, ariaLive: "polite" }, label);
  button.onclick = async () => {
    try {
      await work();
      button.textContent = done;
    } catch (error) {
      button.closest("main")?.prepend(failure(error));
    }
    setTimeout(() => (button.textContent = label), 1500);
  };
  return button;
}

/** Browsers keep the clipboard from pages that come over plain HTTP from another host. @param {string} text */
export const copy = async (text) =>
  navigator.clipboard ? navigator.clipboard.writeText(text) : prompt("Copy this:", text);

/** @param {string} text */
export const command = (text) =>
  div(
    "command",
    el("code", {}, text),
    action("Copy", "Copied", () => copy(text)),
  );

/** @param {string} color A CSS variable's name. */
export function swatch(color) {
  const node = span("swatch");
  node.style.background = `var(${color})`;
  return node;
}
