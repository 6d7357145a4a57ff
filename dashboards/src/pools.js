// The dashboard for worker pools: how they are doing, and how big they should be.

import { CHOSEN, dashboard, graph, overTime, pageLink, stat, table } from "./panels.js";

const ofPool = (name) => `loopwatch_pool_${name}{${CHOSEN}, pool=~"$pool"}`;
const rate = (name) => `rate(${ofPool(name)}[$__rate_interval])`;
const byPool = (expr) => `sum by (pool) (${expr})`;
const byRow = (expr) => `sum by (instance, pool) (${expr})`;
const perJob = (name, sum = byPool) => `${sum(rate(name))} / (${sum(rate("completed_total"))} > 0)`;
const everyPool = (expr) => `sum(${expr})`;

const headline = [
  stat({
    title: "Pools below their advice",
    description: "Pools that may start fewer threads than they are advised to have.",
    unit: "none",
    width: 6,
    query: `sum(${ofPool("advised_threads")} > bool ${ofPool("max_threads")})`,
    none: "No advice yet",
    warn: 1,
  }),
  stat({
    title: "Jobs queued",
    description: "Jobs that were waiting for a thread at the last scrape.",
    unit: "short",
    width: 6,
    query: everyPool(ofPool("queue_depth")),
  }),
  stat({
    title: "Queue wait",
    description: "How long the average job waited for a thread, in the pool where that is longest.",
    unit: "s",
    width: 6,
    query: `max(${perJob("queue_wait_seconds_total", byRow)})`,
    none: "No jobs",
    warn: 0.05,
    bad: 1,
  }),
  stat({
    title: "Jobs rejected",
    description: "Jobs that a full queue turned away in the time range.",
    unit: "short",
    width: 6,
    query: `round(sum(increase(${ofPool("rejections_total")}[$__range])))`,
    warn: 1,
  }),
  table({
    title: "Advice",
    description:
      "The advised size is the least of what demand needs, what the CPUs can feed and any " +
      "downstream cap. A pool links to the reason. One with too little work has no advice.",
    unit: "none",
    height: 7,
    sortBy: "Advised",
    none: "–",
    columns: [
      { title: "Pool", label: "pool", link: pageLink("Why this size", "pools") },
      { title: "Instance", label: "instance" },
      { title: "Advised", query: byRow(ofPool("advised_threads")), bar: "blue" },
      { title: "Allowed", query: byRow(ofPool("max_threads")) },
      { title: "Started", query: byRow(ofPool("threads")) },
      { title: "Arrivals", query: byRow(rate("arrivals_total")), unit: "ops" },
      { title: "CPU a job", query: perJob("cpu_seconds_total", byRow), unit: "s" },
      { title: "Waiting a job", query: perJob("wait_seconds_total", byRow), unit: "s" },
    ],
  }),
];

const size = [
  graph({
    title: "Threads",
    description: "Threads advised, allowed and busy, for the average instance that uses the pool.",
    unit: "short",
    queries: [
      overTime(`avg by (pool) (${ofPool("advised_threads")})`, "{{pool}} advised"),
      overTime(
        `avg by (pool) (${ofPool("max_threads")} and ${ofPool("threads")} > 0)`,
        "{{pool}} allowed",
      ),
      overTime(`avg by (pool) (${ofPool("busy_threads")})`, "{{pool}} busy"),
    ],
  }),
  graph({
    title: "Where a job's time goes",
    description:
      "The average job of the chosen pools. More threads help jobs that wait. Time in the run " +
      "queue means that there are already more threads than the CPUs can feed.",
    unit: "s",
    stacked: true,
    colours: { CPU: "#f0703c", waiting: "#8b7cf6", "run queue": "#7f93b2" },
    queries: [
      overTime(perJob("cpu_seconds_total", everyPool), "CPU"),
      overTime(perJob("wait_seconds_total", everyPool), "waiting"),
      overTime(perJob("run_queue_seconds_total", everyPool), "run queue"),
    ],
  }),
];

const queues = [
  graph({
    title: "Jobs",
    description: "Jobs that arrive, finish and are rejected. The queue takes the difference.",
    unit: "ops",
    width: 8,
    queries: [
      overTime(byPool(rate("arrivals_total")), "{{pool}} arrived"),
      overTime(byPool(rate("completed_total")), "{{pool}} finished"),
      overTime(byPool(rate("rejections_total")), "{{pool}} rejected"),
    ],
  }),
  graph({
    title: "Wait for a thread",
    description: "How long the average job was queued.",
    unit: "s",
    width: 8,
    queries: [overTime(perJob("queue_wait_seconds_total"), "{{pool}}")],
  }),
  graph({
    title: "Queue fill",
    description: "Queue depth over its limit, on the instance where that is highest.",
    unit: "percentunit",
    width: 8,
    softMax: 0.1,
    queries: [
      overTime(
        `max by (pool) (${ofPool("queue_depth")} / (${ofPool("queue_limit")} > 0))`,
        "{{pool}}",
      ),
    ],
  }),
  graph({
    title: "Context switches a job",
    description: "This rises with the size of a pool whose threads compete for a CPU or a lock.",
    unit: "short",
    queries: [overTime(perJob("context_switches_total"), "{{pool}}")],
  }),
  graph({
    title: "Event loops",
    description: "The number of loops that is advised and that runs, for the average instance.",
    unit: "short",
    queries: [
      overTime(`avg(loopwatch_advised_loops{${CHOSEN}})`, "advised"),
      overTime(`avg(count by (job, instance) (loopwatch_stalled_seconds{${CHOSEN}}))`, "running"),
    ],
  }),
];

export const pools = dashboard({
  uid: "loopwatch-pools",
  title: "loopwatch / Worker pools",
  description: "How the worker pools are doing, and how many threads each should have.",
  variable: { label: "pool", name: "Pool", from: "loopwatch_pool_threads" },
  rows: { "": headline, Size: size, "Queues and loops": queues },
});
