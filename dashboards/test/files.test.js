// The committed files: that they are current, and that Grafana and Prometheus would take them.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

import Ajv from "ajv";
import { createGenerator } from "ts-json-schema-generator";

import { files, locate } from "../src/files.js";
import { rules } from "../src/rules.js";
import { dashboards, panelsOf } from "./support.js";

const read = (path) => readFileSync(locate(path), "utf8");
const promtool = (...args) =>
  execFileSync("promtool", args, { cwd: locate("prometheus"), encoding: "utf8" });

/** A function that lists how a value departs from a type of `@grafana/schema`. */
function checker(file, type) {
  const path = fileURLToPath(locate(`node_modules/@grafana/schema/dist/types/${file}`));
  const schema = createGenerator({ path, expose: "none", skipTypeCheck: true }).createSchema(type);
  const validate = new Ajv({ strict: false, allErrors: true }).compile(schema);
  return (value) => (validate(value) ? [] : validate.errors);
}

test("the committed files are what `npm run generate` writes", () => {
  for (const [path, text] of Object.entries(files)) {
    assert.ok(read(path) === text, `${path} is out of date`);
  }
});

test("the dashboards fit Grafana's schema", () => {
  const check = checker("raw/dashboard/x/types.gen.d.ts", "Dashboard");
  for (const dashboard of dashboards) {
    assert.deepEqual(check(dashboard), []);
    assert.notDeepEqual(check({ ...dashboard, panels: [{ type: "stat", gridPos: "top" }] }), []);
  }
});

test("each panel's options fit the schema of its kind", () => {
  const panels = dashboards.flatMap(panelsOf);
  for (const kind of new Set(panels.map((panel) => panel.type))) {
    const file = `raw/composable/${kind}/panelcfg/x/types.gen.d.ts`;
    const checkOptions = checker(file, "Options");
    const checkFields = kind === "timeseries" && checker(file, "FieldConfig");
    for (const panel of panels.filter((each) => each.type === kind)) {
      assert.deepEqual(checkOptions(panel.options), [], panel.title);
      if (checkFields) assert.deepEqual(checkFields(panel.fieldConfig.defaults.custom), []);
    }
  }
});

test("every panel has a unit and a description, and follows the variables", () => {
  for (const panel of dashboards.flatMap(panelsOf)) {
    assert.ok(panel.description && panel.fieldConfig.defaults.unit, panel.title);
    for (const { expr, datasource } of panel.targets) {
      assert.equal(datasource.uid, "${datasource}");
      assert.doesNotMatch(expr, /loopwatch_\w+\b(?!\{job=~"\$job", instance=~"\$instance")/);
      assert.doesNotMatch(expr, /rate\([^[]*\[(?!\$__rate_interval\])/);
    }
  }
});

test("panels fill their rows", () => {
  for (const { panels } of dashboards) {
    const widths = new Map();
    for (const { gridPos } of panels)
      widths.set(gridPos.y, (widths.get(gridPos.y) ?? 0) + gridPos.w);
    assert.deepEqual(new Set(widths.values()), new Set([24]));
  }
});

test("promtool takes the configuration, and the rules pass their tests", () => {
  promtool("check", "config", "prometheus.yml");
  promtool("test", "rules", "rules.test.yml");
});

test("every alert has a runbook entry and a test", () => {
  const [runbooks, tests] = [read("../docs/runbooks.md"), read("prometheus/rules.test.yml")];
  for (const { alert } of rules.groups[0].rules.filter((rule) => rule.alert)) {
    assert.ok(runbooks.includes(`\n## ${alert}\n`), `${alert} has no runbook entry`);
    assert.ok(tests.includes(`- alertname: ${alert}\n`), `${alert} has no test`);
  }
});
