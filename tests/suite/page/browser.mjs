// One headless Chromium for a file of tests, pointed at the daemon in PAGE_URL.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { createRequire } from "node:module";
import { test } from "node:test";

const { chromium } = createRequire(import.meta.url)("playwright-core");

export const url = process.env.PAGE_URL;

/** Runs each scenario in a tab of its own. A script error, a policy breach, an alert or a request elsewhere fails it. */
export async function drive(scenarios) {
  const executablePath = execSync("command -v chromium", { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  for (const [name, scenario] of Object.entries(scenarios)) {
    await test(name, async () => {
      const page = await browser.newPage({ locale: "en-US", timezoneId: "UTC", baseURL: url });
      const faults = [];
      page.setDefaultTimeout(60_000);
      page.on("pageerror", (error) => faults.push(error.stack));
      page.on("dialog", (dialog) => faults.push(`alert ${dialog.message()}`) && dialog.dismiss());
      page.on("request", (request) => request.url().includes(url) || faults.push(request.url()));
      page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
      try {
        await scenario(page);
      } finally {
        await page.close();
        assert.deepEqual(faults, []);
      }
    });
  }
  await browser.close();
}

/** Waits until the view is that of the address. */
export const drawn = (page) => page.waitForSelector("main:not([aria-busy]) .updated");

export async function open(page, query) {
  await page.goto(`/?${query}`);
  await drawn(page);
}

export async function follow(page, name) {
  await page.getByRole("link", { name, exact: true }).click();
  await drawn(page);
}

export const api = async (path) => (await fetch(`${url}/v1/${path}`)).json();

/** The figure in the tile with this label. */
export const tile = (page, label) => page.locator(`.tile:has(dt:text-is("${label}")) dt + dd`).textContent();

/** The text of each cell of the table in the card with this title. */
export async function rows(page, title) {
  const read = (rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent));
  return page.locator(`.card:has(h2:text-is("${title}")) tbody tr`).evaluateAll(read);
}

/** A number as the page should write it. */
export const shown = (value) => value?.toLocaleString("en-US", { maximumFractionDigits: 2 }) ?? "–";

/** The text of the file that the CSV button saves. */
export async function savedCsv(page) {
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Download CSV").click()]);
  return Buffer.concat(await (await download.createReadStream()).toArray()).toString();
}
