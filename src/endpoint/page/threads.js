// The thread dump. It is taken when the view opens and on request, never on a timer.

import { h } from "./dom.js";
import { count, sum } from "./format.js";
import { badge, button, card } from "./parts.js";
import { stack } from "./stack.js";

const HUES = { running: "cpu", blocked: "blocked", idle: "good" };
const MAX_NAMED = 8;

export async function load({ dump }, get) {
  return { dump: dump ?? (await get("api/threads")) };
}

const nameOf = ({ name, tid, loop, handler }) =>
  `${name} (${[tid, loop !== null && `loop ${loop}`, handler].filter(Boolean).join(", ")})`;

export function threadGroup(group) {
  const { threads, state, syscall, frames, note } = group;
  const rest = threads.length - MAX_NAMED;
  return h(
    "section",
    h(
      "div.row.wrap",
      badge(HUES[state], syscall && state === "blocked" ? `blocked in ${syscall}` : state),
      h("b", threads.slice(0, MAX_NAMED).map(nameOf).join(", ")),
      rest > 0 && h("span.soft", `and ${rest} more`),
    ),
    frames.length > 0 && stack(group),
    note && h("p.small.soft", note),
  );
}

export function render({ dump }, update) {
  const again = button("Take again", () => update({ dump: null }, { reload: true }));
  const summary = `${count(
    sum(dump.groups, (group) => group.threads.length),
    "thread",
  )} at ${new Date(dump.taken_at * 1000).toLocaleTimeString()}`;
  return card(
    "Threads",
    [h("span.small.soft", summary), h("span.push", again)],
    h("div.body", dump.groups.map(threadGroup)),
  );
}
