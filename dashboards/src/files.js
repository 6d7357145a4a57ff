// The generated files: their paths from dashboards/, and what each should hold.

import { stringify } from "yaml";

import { overview } from "./overview.js";
import { pools } from "./pools.js";
import { rules } from "./rules.js";

const json = (value) => `${JSON.stringify(value, null, 2)}\n`;
const yaml = (value) =>
  `# Generated from dashboards/src/rules.js by \`npm run generate\`.\n${stringify(value, { lineWidth: 0 })}`;

export const files = {
  "grafana/dashboards/loopwatch-overview.json": json(overview),
  "grafana/dashboards/loopwatch-pools.json": json(pools),
  "prometheus/rules.yml": yaml(rules),
};

export const locate = (path) => new URL(`../${path}`, import.meta.url);
