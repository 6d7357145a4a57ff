// What the tests share: the committed dashboards, and their queries as Grafana would send them.

import { readFileSync } from "node:fs";

import { files, locate } from "../src/files.js";

export const dashboards = Object.keys(files)
  .filter((path) => path.endsWith(".json"))
  .map((path) => JSON.parse(readFileSync(locate(path), "utf8")));

export const panelsOf = (dashboard) => dashboard.panels.filter((panel) => panel.type !== "row");

/** `expr` with its variables filled in. One that has no value is an error. */
export const interpolate = (expr, values) =>
  expr.replace(/\$(\w+)/g, (_, name) => {
    if (!(name in values)) throw new Error(`no variable is named ${name}`);
    return values[name];
  });
