// The Chromium that is on the PATH, or that CHROMIUM names.

import { execFileSync } from "node:child_process";

import { chromium } from "playwright-core";

export function launch() {
  const onPath = () =>
    execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath: process.env.CHROMIUM ?? onPath() });
}
