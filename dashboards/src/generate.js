// Writes the dashboards and the rules.

import { writeFileSync } from "node:fs";

import { files, locate } from "./files.js";

for (const [path, text] of Object.entries(files)) {
  writeFileSync(locate(path), text);
}
