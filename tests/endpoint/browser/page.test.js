// The page as an operator uses it. page.rs starts the service. The tests run in order, each on the
// stalls that those before it made.

import assert from "node:assert/strict";
import { after, afterEach, before, test } from "node:test";

import { launch } from "./chromium.js";

const { ENDPOINT, SERVICE, HOSTILE, NAP } = process.env;
const troubles = [];
let browser, page;

const block = (route) => fetch(`http://${SERVICE}/${route}`).then((response) => response.text());
const find = (selector, hasText) => page.locator(selector, { hasText }).first();
const see = (selector, hasText) => find(selector, hasText).waitFor();

/** A tab that logs in as a person would, and notes anything that the page should never do. */
async function open(hash = "", options = {}) {
  const tab = await browser.newPage({
    httpCredentials: { username: "", password: "sesame" },
    ...options,
  });
  tab.setDefaultTimeout(60_000);
  tab.on("pageerror", (error) => troubles.push(error.stack));
  tab.on("dialog", (dialog) => troubles.push(`a script ran: ${dialog.message()}`));
  tab.on(
    "console",
    (message) => /Content Security/.test(message.text()) && troubles.push(message.text()),
  );
  tab.on(
    "request",
    (request) => new URL(request.url()).host === ENDPOINT || troubles.push(request.url()),
  );
  await tab.goto(`http://${ENDPOINT}/${hash}`);
  return tab;
}

before(async () => {
  browser = await launch();
  page = await open();
});
afterEach(() => assert.deepEqual(troubles.splice(0), []));
after(() => browser.close());

test("with no stalls, each view says so", async () => {
  await see(".empty", "No stalls so far");
  await see(".status", "2 loops running");
  await find("nav a", "Flame graph").click();
  await see(".empty", "No stalled time so far");
  await find("nav a", "Pools").click();
  await see(".card", "Too little work to advise on");
  await find("nav a", "Stalls").click();
});

test("a stall appears unasked, with its cause, line, time split and fix", async () => {
  await block("sleep/700");
  await see(".sites .item", NAP);
  await see(".detail .badge", "sleep");
  await see(".detail .frame.blamed", NAP);
  await see(".detail .legend", /blocked in \w*sleep/);
  await see(".detail .notice", "Fix");
  await see(".detail .call", "std::thread::sleep");
  assert.equal(await page.locator(".detail .lines").count(), 0);
  await find(".mark[data-hue=sleep]").click();
  await see(".detail .headline", /Blocked for .*, sleeping/);
  await see(".detail .call", "std::thread::sleep");
});

test("what is opened stays open as the page goes on updating", async () => {
  await find(".detail summary", "outer frame").click();
  for (let polls = 0; polls < 2; polls++) await page.waitForResponse("**/api/overview");
  assert.equal(await page.locator(".detail details[open]").count(), 1);
});

test("a site's link opens it in a new tab, also once its stalls are no longer kept", async () => {
  const link = await find(".sites .item", NAP).getAttribute("href");
  const tab = await open(link);
  await tab.locator(".detail .frame.blamed", { hasText: NAP }).waitFor();
  await tab.route("**/api/stalls/*", (route) => route.fulfill({ status: 404 }));
  await tab.reload();
  await tab.locator(".detail .frame.blamed", { hasText: NAP }).waitFor();
  await tab.goto(`http://${ENDPOINT}/#/site/other`);
  await tab.getByText("No such site here").waitFor();
  await tab.close();
});

test("a hostile name stays text", async () => {
  await block("hostile/700");
  await find(".stalls .item", "<img").click();
  assert.equal(await find(".detail dd", "<img").textContent(), HOSTILE);
  assert.equal(await page.locator("main img, main script").count(), 0);
});

test("expected blocking is shown as such", async () => {
  await block("expected/700");
  await see(".mark.expected");
  await find(".stalls .item", "expected").click();
  await see(".detail .notice", "a known wait");
});

test("a suspected stall is marked wherever it shows", async () => {
  const tab = await open("#/threads");
  await tab.route("**/api/**", async (route) => {
    const response = await route.fetch({ headers: { authorization: "Bearer sesame" } });
    const body = (await response.text())
      .replaceAll('"suspected":false', '"suspected":true')
      .replaceAll('"root":"sleep"', '"root":"sleep (suspected)"');
    await route.fulfill({ contentType: "application/json", body });
  });
  await tab.getByText("Flame graph").click();
  await tab.locator(".flame button", { hasText: "sleep (suspected)" }).waitFor();
  await tab.getByText("Stalls", { exact: true }).click();
  for (const part of [".sites", ".stalls", ".detail"]) {
    await tab.locator(`${part} .badge`, { hasText: "suspected" }).first().waitFor();
  }
  await tab.locator(".mark.suspected").first().waitFor();
  await tab.unrouteAll({ behavior: "ignoreErrors" });
  await tab.close();
});

test("a call, hot lines, a holder and a deadlock show for a site and a stall, as text", async () => {
  const line = { function: HOSTILE, file: HOSTILE, line: 7, seconds: 0.4 };
  const holder = { ...line, thread: HOSTILE, doing: HOSTILE, certain: false };
  const unplaced = { function: "shop::tax", file: null, line: null, seconds: 0.1 };
  const fields = { call: HOSTILE, lines: [line, unplaced], holder, deadlock: [holder, holder] };
  const tab = await open("#/threads", { viewport: { width: 390, height: 800 } });
  await tab.route(/api\/(sites|stalls\/)/, async (route) => {
    const response = await route.fetch({ headers: { authorization: "Bearer sesame" } });
    const json = await response.json();
    (json.sites ?? [json]).forEach((each) => Object.assign(each, fields));
    await route.fulfill({ json });
  });
  const text = (selector) => tab.locator(`.detail ${selector}`).first().textContent();
  await tab.getByText("Stalls", { exact: true }).click();
  for (const [list, title] of [
    [".sites", /^Site /],
    [".stalls", /^Stall /],
  ]) {
    await tab.locator(`${list} .item`).first().click();
    await tab.locator(".detail h2", { hasText: title }).waitFor();
    assert.equal(await text(".call code"), HOSTILE);
    assert.equal(await text(".lines"), `${HOSTILE}:7400 msshop::tax100 ms`);
    const where = `thread ${HOSTILE} at ${HOSTILE} ${HOSTILE}:7, which was ${HOSTILE}`;
    assert.equal(await text(".holder"), `Likely held by${where}`);
    assert.equal(await text(".deadlock"), `Probable deadlock${where}${where}`);
    assert.equal(await tab.locator("main img, main script").count(), 0);
    assert.equal(await tab.evaluate(() => document.documentElement.scrollWidth), 390);
  }
  holder.certain = true;
  await tab.locator(".detail .holder h3", { hasText: /^Held by/ }).waitFor();
  await tab.unrouteAll({ behavior: "ignoreErrors" });
  await tab.close();
});

test("the flame graph zooms and searches", async () => {
  await find("nav a", "Flame graph").click();
  const width = async (text) => (await find(".flame button", text).boundingBox()).width;
  const whole = await width("All stalled time");
  assert.ok((await width("<img")) < whole * 0.9);
  await find(".flame button", "<img").click();
  assert.equal(await width("<img"), whole);
  await page.getByText("Zoom out").click();
  await page.getByLabel("Find a function").pressSequentially("::NAP");
  const found = await page.locator(".flame button:not(.unmatched)").allTextContents();
  assert.ok(found.length > 0 && found.every((name) => name.endsWith("::nap")), found.join());
});

test("a lock's stall names its call and the thread that held it", async () => {
  await find("nav a", "Stalls").click();
  await block("lock/2000");
  await find(".stalls .item", "lock").click();
  await see(".detail .call", "Mutex::lock");
  await see(".detail .holder", /held by.*thread refresh/i);
  await see(".detail .holder p", NAP);
  await find(".detail .holder summary", "Its stack").click();
  await see(".detail .holder .frame.own", NAP);
});

test("a pool that has work gets its advice, with the reason", async () => {
  await find("nav a", "Pools").click();
  const advice = find(".card", /Pool default.*threads? advised.*The CPUs can feed/);
  for (let round = 0; round < 1000 && !(await advice.isVisible()); round++) {
    await Promise.all([block("pool/20"), block("pool/20")]);
  }
  await advice.waitFor();
});

test("a hang shows while it lasts, and in the thread dump", async () => {
  const hang = new AbortController();
  fetch(`http://${SERVICE}/sleep/600000`, hang).catch(() => {});
  await find("nav a", "Stalls").click();
  await see(".status", /Loop \d has hung/);
  await see(".stalls .item", "ongoing");
  await find("nav a", "Threads").click();
  await see(".stack .own", NAP);
  hang.abort();
});

test("it follows the system's theme or the chosen one, and fits a phone", async () => {
  const tab = await open("", { colorScheme: "dark", viewport: { width: 390, height: 800 } });
  await tab.locator(".detail .stack").first().waitFor();
  const red = () =>
    tab.evaluate(() => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)));
  assert.ok((await red()) < 50);
  await tab.getByText("Theme").click();
  await tab.reload();
  await tab.locator(".detail .stack").first().waitFor();
  assert.ok((await red()) > 200);
  assert.equal(await tab.evaluate(() => document.documentElement.scrollWidth), 390);
  await tab.close();
});

test("a lost connection is not taken for health, and the page recovers", async () => {
  await page.route("**/api/**", (route) => route.abort());
  await see(".status", "Not connected");
  await page.unrouteAll();
  await see(".status", "has hung");
});
