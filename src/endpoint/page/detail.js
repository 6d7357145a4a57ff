// One site or one stall in full: its cause, where its time went, its stack and its fix.

import { h } from "./dom.js";
import { CAUSES, ago, count, duration, percent, place, sum } from "./format.js";
import { SUSPECTED, badges, card, divided, empty, facts, meter, notice, section } from "./parts.js";
import { stack } from "./stack.js";
import { threadGroup } from "./threads.js";

export const whereOf = (stall) =>
  stall.pool === null ? `loop ${stall.loop}` : `pool ${stall.pool}`;

const siteLink = (site) => `#/site/${encodeURIComponent(site.id)}`;

const remarks = ({ suspected, expected, fix }) => [
  suspected && notice("warn", "Suspected", SUSPECTED),
  typeof expected === "string"
    ? notice(
        "plain",
        "Expected",
        expected,
        ". The code declares that it blocks here, so this is not counted.",
      )
    : fix && notice("good", "Fix", fix),
];

const called = ({ call }) => call && h("p.call", h("span.soft", "in a call to "), h("code", call));

/** The lines that took the time, unless the site's own is the only one. */
function hottestLines(lines, site) {
  const total = sum(lines, (line) => line.seconds);
  const row = (line) => [
    h("code.clip", { title: line.function }, place(line) || line.function),
    meter(line.seconds / total),
    h("span.figure.small", duration(line.seconds)),
  ];
  return (
    lines.some((line) => line.function !== site?.function || line.line !== site?.line) &&
    section("Hottest lines", h("div.shares.lines", lines.map(row)))
  );
}

const whereabouts = (holder) => [
  "thread ",
  h("code", holder.thread),
  holder.function && [" at ", h("code", holder.function, " ", place(holder))],
  holder.doing && [", which was ", holder.doing],
];

/** Who holds a stall's lock, and the deadlock that it is part of. */
function lockHolder({ holder, held_by_task, deadlock = [], ongoing }) {
  const verb = holder?.awaited ? "waiting for" : "held by";
  const title = holder?.certain ? verb[0].toUpperCase() + verb.slice(1) : `Likely ${verb}`;
  const orTwice = ongoing ? ", unless this task has locked it twice" : "";
  return [
    holder &&
      h(
        "section.holder",
        h("h3", title),
        h("p", whereabouts(holder)),
        holder.stack?.frames.length > 0 &&
          h("details.more", h("summary", "Its stack"), stack(holder.stack)),
      ),
    held_by_task && section("Held by", h("p", `no thread, so a suspended task holds it${orTwice}`)),
    deadlock.length > 0 &&
      h(
        "section.deadlock",
        h("h3", deadlock.every((each) => each.certain) ? "Deadlock" : "Probable deadlock"),
        deadlock.map((each) => h("p", whereabouts(each))),
      ),
  ];
}

function evidence(stall, whose) {
  const { cpu, blocked, run_queue, paused } = stall.time;
  const { bar, legend } = divided([
    ["cpu", "on a CPU", cpu],
    [
      stall.cause === "cpu" || !stall.syscall ? "blocked" : stall.cause,
      stall.syscall ? `blocked in ${stall.syscall}` : "blocked",
      blocked,
    ],
    ["run_queue", "waiting for a CPU", run_queue],
    ["paused", "paused", paused],
  ]);
  const titled = (each, title) =>
    section(
      `${title}: ${each.cause === "cpu" ? "running" : "blocked"} here for ${duration(each.seconds)}`,
      stack(each, stall.site),
    );
  const [first, ...others] = stall.stacks;
  const contributor = ({ handler, seconds }) => [
    h("span.clip", handler),
    meter(seconds / stall.duration_seconds, stall.cause),
    h("span.figure.small", duration(seconds)),
  ];
  return [
    section(`Where ${whose} time went`, bar, legend),
    stall.resource &&
      section(
        stall.cause === "starved" ? "Kept off the CPU by" : "Waited on",
        h("code", stall.resource),
      ),
    lockHolder(stall),
    stall.contributors.length > 0 &&
      section("Who took the time", h("div.shares", stall.contributors.map(contributor))),
    first && titled(first, "Stack"),
    stall.note && notice("plain", "Note", stall.note),
    others.length > 0 &&
      h(
        "details.more",
        h("summary", count(others.length, "more stack")),
        others.map((each) => titled(each, "Also")),
      ),
    stall.other_threads.length > 0 &&
      h(
        "details.more",
        h("summary", "The other threads"),
        stall.other_threads.map(threadGroup),
      ),
  ];
}

export function stallDetail(stall, now) {
  if (!stall) {
    return card(
      "Stall",
      [],
      empty("This stall is no longer kept", "Only the newest are. A link to its site lasts."),
    );
  }
  const [title, verb] = stall.pool === null ? ["Stall", "Blocked"] : ["Slow job", "Ran"];
  return card(
    `${title} ${stall.id}`,
    [
      badges(stall),
      stall.site &&
        stall.pool === null &&
        h("a.push.small", { href: siteLink(stall.site) }, `Site ${stall.site.id}`),
    ],
    h(
      "div.body",
      { "data-hue": stall.cause, "data-key": stall.id },
      h(
        "section",
        h(
          "p.headline",
          `${verb} for ${duration(stall.duration_seconds)}${stall.ongoing ? " so far" : ""}, ${CAUSES[stall.cause] ?? stall.cause}`,
        ),
        stall.site && h("p", h("code", h("b", stall.site.function), " ", place(stall.site))),
        called(stall),
      ),
      facts({
        Handler: stall.handler,
        On: whereOf(stall),
        Began: ago(now - stall.started_at),
        "Local time": new Date(stall.started_at * 1000).toLocaleString(),
      }),
      remarks(stall),
      hottestLines(stall.lines, stall.site),
      evidence(stall, "the"),
    ),
  );
}

/** `stall` is the site's newest stored stall. If there is none, `sample` is its heaviest stack. */
export function siteDetail(site, { stall, sample }, now, allSeconds) {
  if (!site) {
    const why =
      "It has not stalled in this process since it started, or the link stands for stalls that have no site of their own.";
    return card("Site", [], empty("No such site here", why));
  }
  return card(
    `Site ${site.id}`,
    [
      badges({ ...site, ongoing: stall?.ongoing }),
      h("a.push.small", { href: siteLink(site) }, "Link to this site"),
    ],
    h(
      "div.body",
      { "data-hue": site.cause, "data-key": site.id },
      h(
        "section",
        h("p.headline", h("code", site.function)),
        h("p", h("code", place(site)), h("span.soft", " in "), site.handler),
        called(site),
      ),
      facts({
        "Time lost": duration(site.total_seconds),
        "Share of all": percent(Math.min(site.total_seconds / allSeconds, 1) || 0),
        Stalls: site.count.toLocaleString("en"),
        Worst: duration(site.worst_seconds),
        "Last seen": ago(now - site.last_seen),
      }),
      remarks(site),
      hottestLines(site.lines, site),
      stall
        ? evidence(stall, "its newest stall's")
        : sample && section("Stack", stack(sample, site)),
    ),
  );
}
