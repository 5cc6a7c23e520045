// Reads the API. A refused request asks for a token and is sent again; any other failure throws
// the daemon's own message. Addresses are relative, so the page works under a proxy's prefix.

import { byId, el } from "./dom.js";
import { queryString } from "./route.js";

const TOKEN = "tallyd.token";
const TIMEOUT_MS = 60_000;
const dialog = byId("sign-in", HTMLDialogElement);
const input = byId("token", HTMLInputElement);
const forget = byId("forget", HTMLButtonElement);

forget.hidden = !sessionStorage.getItem(TOKEN);
forget.onclick = () => {
  sessionStorage.removeItem(TOKEN);
  location.reload();
};
dialog.onclose = () => {
  if (input.value.trim()) sessionStorage.setItem(TOKEN, input.value.trim());
  input.value = "";
  forget.hidden = !sessionStorage.getItem(TOKEN);
};

/** Requests that are refused together wait on one prompt. @param {string | null} refused */
async function askForToken(refused) {
  if (!dialog.open) {
    byId("refused", HTMLElement).hidden = !refused;
    dialog.showModal();
  }
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
}

/** @param {string} path @param {Params} params @param {AbortSignal} [cancel] */
async function request(path, params, cancel) {
  for (;;) {
    const token = sessionStorage.getItem(TOKEN);
    // A header's characters are its bytes.
    const bytes = String.fromCharCode(...new TextEncoder().encode(token ?? ""));
    const headers = token ? { Authorization: `Bearer ${bytes}` } : undefined;
    const signal = AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), cancel ?? []].flat());
    const response = await fetch(`v1/${path}${queryString(params)}`, { headers, signal, cache: "no-store" }).catch(
      () => {
        throw new Error("the daemon does not answer; check that it runs. This page keeps trying");
      },
    );
    if (response.ok) return response;
    if (response.status !== 401) {
      const body = await response.json().catch(() => null);
      throw new Error(body?.error?.message ?? `the answer was HTTP ${response.status}`);
    }
    if (token === sessionStorage.getItem(TOKEN)) await askForToken(token);
  }
}

/** Puts quotes around whole numbers that a double would round. @param {string} json */
function keepDigits(json) {
  if (!/[:,[]-?\d{16}/.test(json)) return json;
  const isLarge = (/** @type {string} */ token) => /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
  return json.replace(/"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*/g, (token) => (isLarge(token) ? `"${token}"` : token));
}

/**
 * @template {keyof Answers} Path
 * @param {Path} path @param {Params} params @param {AbortSignal} signal
 * @returns {Promise<Answers[Path]>}
 */
export async function get(path, params, signal) {
  return JSON.parse(keepDigits(await (await request(path, params, signal)).text()));
}

/** Saves an answer as CSV. A plain link could not bear the token. @param {string} path @param {Params} params */
export async function download(path, params) {
  const href = URL.createObjectURL(await (await request(path, { ...params, format: "csv" })).blob());
  el("a", { href, download: `${[params.name, params.date ?? []].flat().join("-")}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
