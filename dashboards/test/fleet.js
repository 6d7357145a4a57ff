// Two demos, and a real Prometheus that scrapes them with the committed rules.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { locate } from "../src/files.js";
import { interpolate } from "./support.js";

const COMMAND = process.env.DEMO_COMMAND ?? fileURLToPath(locate("../target/debug/loopwatch"));

/** The first truthy value of `look`. */
export async function until(what, look) {
  for (const deadline = Date.now() + 120_000; Date.now() < deadline; await sleep(250)) {
    const found = await look();
    if (found) return found;
  }
  throw new Error(`gave up waiting until ${what}`);
}

async function freeAddress() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return `127.0.0.1:${port}`;
}

export class Fleet {
  #children = [];
  #folder = mkdtempSync(join(tmpdir(), "loopwatch-fleet-"));

  async start() {
    this.demos = [await this.#demo(), await this.#demo()];
    const [config, targets] = [
      join(this.#folder, "config.yml"),
      this.demos.map((it) => it.instance),
    ];
    const settings = {
      global: { scrape_interval: "500ms", evaluation_interval: "1s" },
      rule_files: [fileURLToPath(locate("prometheus/rules.yml"))],
      scrape_configs: [{ job_name: "demo", static_configs: [{ targets }] }],
    };
    writeFileSync(config, JSON.stringify(settings));
    this.address = await freeAddress();
    await this.#run("prometheus", [
      `--config.file=${config}`,
      `--storage.tsdb.path=${this.#folder}/data`,
      `--web.listen-address=${this.address}`,
    ]);
    await until("both demos are scraped", async () => {
      const up = await this.query("up == 1").catch(() => []);
      return up.length === 2;
    });
  }

  async stop() {
    const running = this.#children.filter((child) => child.exitCode === null);
    await Promise.all(running.map((child) => child.kill("SIGKILL") && once(child, "exit")));
    rmSync(this.#folder, { recursive: true });
  }

  async #run(command, args) {
    const child = spawn(command, args, { stdio: ["ignore", "pipe", "ignore"] });
    await once(child, "spawn");
    this.#children.push(child);
    return child;
  }

  async #demo() {
    const child = await this.#run(COMMAND, ["demo", "--listen", "127.0.0.1:0", "--for", "10m"]);
    const addresses = [];
    for await (const line of createInterface(child.stdout)) {
      addresses.push(...(line.match(/127\.0\.0\.1:\d+/) ?? []));
      if (line.includes("/backup/")) return { instance: addresses[0], shop: addresses.at(-1) };
    }
    throw new Error("the demo did not say where it listens");
  }

  async api(path, parameters) {
    const url = `http://${this.address}/api/v1/${path}?${new URLSearchParams(parameters)}`;
    const { status, error, data } = await (await fetch(url)).json();
    if (status !== "success") throw new Error(`${error} in ${parameters?.query}`);
    return data;
  }

  /** Each series as its labels and its `value`. */
  async query(query) {
    const { result } = await this.api("query", { query });
    return result.map(({ metric, value }) => ({ ...metric, value: Number(value[1]) }));
  }

  /** A panel's query as Grafana would run it. One over time gives each series its `values`. */
  async run(target, chosen = {}) {
    const all = { job: ".*", instance: ".*", loop: ".*", pool: ".*" };
    const query = interpolate(target.expr, {
      ...all,
      __range: "600s",
      __rate_interval: "5s",
      ...chosen,
    });
    if (target.instant) return this.query(query);
    const end = Math.floor(Date.now() / 1000);
    const { result } = await this.api("query_range", { query, start: end - 120, end, step: 1 });
    const numbers = (values) => values.map(([time, value]) => [time, Number(value)]);
    return result.map(({ metric, values }) => ({ ...metric, values: numbers(values) }));
  }
}
