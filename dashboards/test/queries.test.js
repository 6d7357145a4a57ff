// The dashboards' queries and the rules, on a real Prometheus that scrapes two demos. The tests run
// in order, each on the faults that those before it planted.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, before, test } from "node:test";

import { locate } from "../src/files.js";
import { Fleet, until } from "./fleet.js";
import { dashboards, interpolate, panelsOf } from "./support.js";

const fleet = new Fleet();
before(() => fleet.start());
after(() => fleet.stop());

const panels = dashboards.flatMap(panelsOf);
const show = (title, { target = 0, ...chosen } = {}) =>
  fleet.run(panels.find((panel) => panel.title === title).targets[target], chosen);
const figure = async (title, chosen) => (await show(title, chosen))[0]?.value;
const newest = (series) => series.values.at(-1)[1];
const backUp = (demo, time) => fetch(`http://${demo.shop}/backup/${time}`, { method: "POST" });

/** Where the demo's source has the fault that is marked with `words`. */
function planted(words) {
  const lines = readFileSync(locate("../cli/src/demo/shop.rs"), "utf8").split("\n");
  return `cli/src/demo/shop.rs:${lines.findIndex((line) => line.includes(`FAULT: ${words}`)) + 1}`;
}

test("the top sites name each planted fault by line and cause", async () => {
  const faults = {
    sleep: "backing off",
    lock: "a lock",
    network: "a blocking client",
    cpu: "slow",
  };
  for (const [cause, words] of Object.entries(faults)) {
    const isIt = (row) => row.cause === cause && row.location === planted(words);
    const row = await until(`${cause} shows`, async () => (await show("Top sites")).find(isIt));
    assert.ok(fleet.demos.some((demo) => demo.instance === row.instance));
    assert.equal(row.suspected, "false");
  }
});

test("the first stall of a new site shows in full, where increase() loses it", async () => {
  const began = performance.now();
  await backUp(fleet.demos[0], "100ms");
  const took = (performance.now() - began) / 1000;
  const isIt = (row) => row.location === planted("waiting for a snapshot") && row.value >= 0.099;
  const row = await until("it shows", async () => (await show("Top sites")).find(isIt));
  assert.ok(row.value <= took * 1.01, `${row.value} s of a request that took ${took} s`);
  assert.equal(row.instance, fleet.demos[0].instance);
  const naive = `increase(loopwatch_site_stall_seconds_total{site="${row.site}"}[10m])`;
  const [{ value }] = await until("it is scraped twice", async () => {
    const found = await fleet.query(naive);
    return found.length > 0 && found;
  });
  assert.ok(value < row.value, `increase() gave ${value}`);
  assert.ok(!(await show("Top sites", { instance: fleet.demos[1].instance })).some(isIt));
});

test("the pools' advice shows, with what a job costs", async (context) => {
  const { instance, shop } = fleet.demos[0];
  // On a busy machine the demo's own customers are too slow to fill the pool.
  let isDone = false;
  const customers = Array.from({ length: 32 }, async () => {
    while (!isDone) await (await fetch(`http://${shop}/products/1`)).text();
  });
  context.after(() => (isDone = true) && Promise.all(customers));
  const database = (target) => figure("Advice", { instance, pool: "database", target });
  await until("the small pool is advised to grow", async () => (await database(0)) > 2);
  assert.equal(await database(1), 2);
  await until("its jobs are seen to wait 40 ms", async () => (await database(5)) >= 0.035);
  await until("it is counted", async () => (await figure("Pools below their advice")) >= 1);
});

test("a hang shows while it lasts, and its alert links to its line", async () => {
  const hung = fleet.demos[1];
  backUp(hung, "60s").catch(() => {});
  const location = planted("waiting for a snapshot");
  const isIt = ({ labels, annotations }) =>
    labels.alertname === "LoopwatchLoopHung" && annotations.description.includes(location);
  const alert = await until("it fires", async () => (await fleet.api("alerts")).alerts.find(isIt));
  const [, site] = alert.annotations.description.split(`http://${hung.instance}/#/site/`);
  const { sites } = await (await fetch(`http://${hung.instance}/api/sites`)).json();
  assert.ok(sites.some(({ id, file, line }) => id === site && `${file}:${line}` === location));

  const itsLoop = { instance: hung.instance, loop: alert.labels.loop };
  assert.equal(await figure("Blocked right now", itsLoop), 1);
  assert.equal(await figure("Loops watched"), 4);
  assert.ok((await figure("Longest stall now")) >= 5);
  await until("its loop is all busy", async () => (await figure("Busiest loop", itsLoop)) > 0.9);
  await until(
    "its lag is seconds",
    async () => newest((await show("Lag quantiles", itsLoop))[0]) > 3,
  );
  await until("the heatmap holds all of its time", async () => {
    const buckets = await show("Lag", itsLoop);
    const upTo = (bound) =>
      newest(buckets.find((bucket) => Number(bucket.le.replace("Inf", "Infinity")) === bound));
    return upTo(Infinity) > 0.99 && upTo(1) < 0.01;
  });
  await until("sleep takes one loop of two", async () => {
    const causes = await show("Stalled time by cause", { instance: hung.instance });
    const share = newest(causes.find((series) => series.cause === "sleep"));
    return share > 0.45 && share < 0.7;
  });
  const shares = await show("Worst instances");
  const [lesser, worst] = fleet.demos.map(
    (demo) => shares.find((row) => row.instance === demo.instance).value,
  );
  const both = await figure("Time blocked");
  assert.ok(
    0 < lesser && lesser < both && both < worst && worst <= 1,
    `${lesser}, ${both}, ${worst}`,
  );
});

test("every query of every panel gives numbers", async () => {
  for (const { title, targets } of panels) {
    for (const target of targets) {
      await until(`query ${target.refId} of "${title}" does`, async () => {
        const values = (await fleet.run(target)).map((series) => series.value ?? newest(series));
        return values.length > 0 && values.every(Number.isFinite);
      });
    }
  }
});

test("every variable has values to choose from", async () => {
  const variables = dashboards.flatMap((dashboard) => dashboard.templating.list);
  for (const { name, query } of variables.filter((variable) => variable.type === "query")) {
    const [, series, label] = query.match(/^label_values\((.*), (\w+)\)$/);
    const match = interpolate(series, { job: "demo", instance: ".*" });
    assert.notEqual(
      (await fleet.api(`label/${label}/values`, { "match[]": match })).length,
      0,
      name,
    );
  }
});

test("every rule evaluates, and reads only series that the demo exports", async () => {
  const [{ rules }] = (await fleet.api("rules")).groups;
  for (const { name, health, query } of rules) {
    assert.equal(health, "ok", name);
    for (const series of query.match(/[\w:]*loopwatch_[\w:]+/g)) {
      assert.notEqual((await fleet.query(series)).length, 0, series);
    }
  }
});
