// Draws the view that the address names, and draws it again while the tab is in sight. A failed
// refresh replaces the view, so that old numbers never pass for new ones.

import { byId, el, fill, refill } from "./dom.js";
import { box, drawNames, search } from "./finder.js";
import { failure } from "./parts.js";
import { address, followLink, go, link, ownZone, param, zone } from "./route.js";
import { health } from "./views/health.js";
import { hourly } from "./views/hourly.js";
import { metric } from "./views/metric.js";
import { overview } from "./views/overview.js";
import { sessions } from "./views/sessions.js";

const REFRESH_MS = 5000;
/** A slow view rests this many times as long as it took, so that an open tab is no burden on the daemon. */
const REST = 10;
const PATIENCE_MS = 20_000;
const THEME = "tallyd.theme";
const VIEWS = [
  { id: null, title: "Metrics", draw: metric, needsMetric: true },
  { id: "hourly", title: "Hourly", draw: hourly, needsMetric: true },
  { id: "sessions", title: "Sessions", draw: sessions, needsMetric: false },
  { id: "health", title: "Health", draw: health, needsMetric: false },
];

const main = byId("main", HTMLElement);
const zones = byId("zone", HTMLSelectElement);
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
let drawing = new AbortController();
let timer = 0;
let lastUsed = -Infinity;

const currentView = () => VIEWS.find((view) => view.id === param("view")) ?? VIEWS[0];

async function draw() {
  clearTimeout(timer);
  drawing.abort();
  const { signal } = (drawing = new AbortController());
  const [view, began] = [currentView(), performance.now()];
  const content = await (view.needsMetric && !param("name") ? overview : view.draw)(signal).catch(failure);
  if (signal.aborted) return;
  const time = new Date().toLocaleTimeString(undefined, { hourCycle: "h23", timeZoneName: "short" });
  refill(main, [content, el("p", { className: "note updated" }, `Updated at ${time}`)]);
  main.ariaBusy = null;
  const rest = Math.min(12 * REFRESH_MS, REST * (performance.now() - began));
  timer = setTimeout(refresh, Math.max(REFRESH_MS, rest));
}

/** Waits a while for someone who is clicking, typing, selecting text or reading a chart's point. */
function refresh() {
  const isInUse =
    main.querySelector("input:focus, select:focus, .tip:not([hidden])") || getSelection()?.type === "Range";
  if (document.hidden || performance.now() - lastUsed < (isInUse ? PATIENCE_MS : 1000)) {
    timer = setTimeout(refresh, 500);
  } else {
    if (currentView().needsMetric) search();
    draw();
  }
}

function navigate() {
  const view = currentView();
  document.title = [view.needsMetric && param("name"), view.title, "tallyd"].filter(Boolean).join(" · ");
  refill(
    byId("views", HTMLElement),
    VIEWS.map((one) => link(address({ view: one.id }), one.title, one === view)),
  );
  byId("finder", HTMLElement).hidden = !view.needsMetric;
  zones.value = zone();
  main.ariaBusy = "true";
  drawNames();
  draw();
}

function switchTheme() {
  const isDark = (localStorage.getItem(THEME) ?? (prefersDark.matches ? "dark" : "light")) === "dark";
  localStorage.setItem(THEME, isDark ? "light" : "dark");
  applyTheme();
  draw();
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
}

function focusSearch() {
  if (!currentView().needsMetric) go(address({ view: null }));
  box.select();
  box.focus();
}

const showKeys = () => byId("keys", HTMLDialogElement).showModal();

/** @param {KeyboardEvent} event */
function press(event) {
  const isTyping = event.target instanceof Element && event.target.closest("input, select, dialog");
  const view = VIEWS[Number(event.key) - 1];
  const act = view
    ? () => go(address({ view: view.id }))
    : { "/": focusSearch, "?": showKeys, r: navigate, t: switchTheme }[event.key];
  if (act && !(isTyping || event.ctrlKey || event.metaKey || event.altKey)) {
    event.preventDefault();
    act();
  }
}

const zoneNames = new Set([ownZone, "UTC", zone(), ...Intl.supportedValuesOf("timeZone")]);
fill(
  zones,
  [...zoneNames].map((value) => el("option", { value }, value)),
);
zones.onchange = () => go(address({ tz: zones.value }));
byId("theme", HTMLElement).onclick = switchTheme;
byId("help", HTMLElement).onclick = showKeys;
prefersDark.onchange = draw;
for (const type of ["keydown", "pointerdown"]) addEventListener(type, () => (lastUsed = performance.now()));
main.addEventListener("pointermove", ({ target }) => {
  if (target instanceof Element && target.closest("tallyd-chart")) lastUsed = performance.now();
});
addEventListener("keydown", press);
addEventListener("click", followLink);
addEventListener("popstate", navigate);
applyTheme();
navigate();
search();
