// Takes docs/page.png from a demo that has run for a minute:
//
//     node screenshot.js http://127.0.0.1:7117/ ../../../docs/page.png

import { launch } from "./chromium.js";

const [url, path] = process.argv.slice(2);
const browser = await launch();
const page = await browser.newPage({
  viewport: { width: 1360, height: 1000 },
  colorScheme: "dark",
});
await page.goto(url);
// The page works its rates out from what it has seen.
await page.waitForTimeout(10_000);
await page.screenshot({ path });
await browser.close();
