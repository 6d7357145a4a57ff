// Worker pools, and how many threads each should have.

import { h } from "./dom.js";
import { count, duration, percent } from "./format.js";
import { badge, card, divided, facts, meter, notice, section } from "./parts.js";

const BOUNDS = {
  demand: "Demand needs",
  cpu: "The CPUs can feed",
  downstream: "Downstream takes",
  contention: "Contention allows",
};
const FINDINGS = {
  more_threads_will_not_help: "more threads will not help",
  split_the_pool: "split the pool",
};

export async function load(_, get) {
  return { pools: await get("api/pools") };
}

function verdict(has, advised, noun) {
  if (advised === null) return h("p.headline.soft", "Too little work to advise on");
  return h(
    "p.headline",
    `${count(advised, noun)} advised`,
    h("span.soft", advised === has ? ", as it is" : ` in place of ${has}`),
  );
}

function bounds({ bounds, binding }) {
  const known = Object.entries(BOUNDS).filter(([name]) => bounds[name] !== null);
  const most = Math.max(...known.map(([name]) => bounds[name]));
  const row = ([name, label]) => [
    h(name === binding ? "b" : "span.soft", label),
    meter(bounds[name] / most, name === binding ? "accent" : "plain"),
    h("b.figure", bounds[name]),
  ];
  return section("The least of these decides", h("div.shares", known.map(row)));
}

function averageJob(inputs) {
  const { bar, legend } = divided([
    ["cpu", "on a CPU", inputs.cpu_seconds],
    ["blocked", "waiting", inputs.wait_seconds],
    ["run_queue", "waiting for a CPU", inputs.run_queue_seconds],
  ]);
  return section(`The average job of the last ${duration(inputs.window_seconds)}`, bar, legend);
}

function pool({
  name,
  threads,
  max_threads,
  busy_threads,
  queue_depth,
  waiting_callers,
  follows_advice,
  totals,
  advice,
}) {
  const { inputs } = advice;
  return card(
    `Pool ${name}`,
    [
      advice.threads > max_threads && badge("warn", "too small"),
      advice.findings.map((finding) => FINDINGS[finding] && badge("warn", FINDINGS[finding])),
      follows_advice && badge("accent", `follows its advice, ${follows_advice.join(" to ")}`),
    ],
    h(
      "div.body",
      verdict(max_threads, advice.threads, "thread"),
      advice.bounds && bounds(advice),
      inputs && averageJob(inputs),
      facts({
        Busy: `${busy_threads} of ${threads}`,
        Queued: queue_depth + waiting_callers,
        Arrivals: inputs && `${inputs.arrival_rate.toFixed(1)} a second`,
        "Queue wait": inputs && duration(inputs.queue_wait_seconds),
        Rejected: totals.rejections,
      }),
      notice("accent", "Why", advice.explanation),
    ),
  );
}

const loops = (advice) =>
  card(
    "Event loops",
    [],
    h(
      "div.body",
      verdict(advice.loops, advice.advised, "loop"),
      advice.advised !== null &&
        facts({
          Busy: percent(advice.busy_loops / advice.loops),
          Computing: percent(advice.computing_loops / advice.loops),
          Cores: advice.cores,
        }),
      notice("accent", "Why", advice.explanation),
    ),
  );

export function render({ pools }) {
  const [advised, unused] = [true, false].map((has) =>
    pools.pools.filter((each) => (each.advice.threads !== null) === has),
  );
  return h("div.pools", advised.map(pool), loops(pools.loops), unused.map(pool));
}
