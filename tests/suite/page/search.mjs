// 90,000 series under `clicks`, and 10,000 names after it. What the page fetches and builds stays small.

import assert from "node:assert/strict";
import { drawn, drive, open, tile } from "./browser.mjs";

await drive({
  async "any name is found, and the widest can be filtered"(page) {
    const sizes = [];
    page.on("requestfinished", (request) => request.url().includes("/v1/") && sizes.push(request.sizes()));
    await open(page, "");
    await page.getByText("Over 500 series").waitFor();
    await page.getByText("The first 200 are shown").waitFor();

    await page.fill("#search", "runs 9999");
    await page.waitForFunction(() => document.querySelectorAll("#names a").length === 1);
    await page.keyboard.press("ArrowDown");
    await page.keyboard.press("Enter");
    assert.equal(await tile(page, "Total"), "1");
    assert.equal(await page.textContent("h1"), "job.9999.runs");

    await page.fill("#search", "clicks");
    await page.keyboard.press("Enter");
    await page.getByText("90,000 series").waitFor();
    await page.getByRole("alert").getByText("limits.buckets").waitFor();
    await page.getByLabel("Filter by user").fill("8999*");
    await page.keyboard.press("Enter");
    await drawn(page);
    assert.equal(await tile(page, "Total"), "11");

    assert.ok((await page.locator("*").count()) < 2000);
    assert.ok(Math.max(...(await Promise.all(sizes)).map((size) => size.responseBodySize)) < 20_000);
  },
});
