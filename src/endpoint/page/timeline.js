// A lane for each loop: how it is now, and when it stalled.

import { h } from "./dom.js";
import { ago, duration, percent } from "./format.js";
import { button, card, dot, meter, qualifiers } from "./parts.js";

const SPANS = { "1 min": 60, "10 min": 600, "1 h": 3600, "1 day": 86400 };

/** The shortest span that takes in the newest few stalls. */
function fittingSpan({ stalls, now }) {
  const age = now - (stalls.slice(-5)[0]?.started_at ?? now);
  return Object.values(SPANS).find((span) => span >= age) ?? SPANS["1 day"];
}

export const healthOf = (loop) => (loop.hung ? "bad" : loop.stalled_seconds > 0 ? "warn" : "good");

function mark(stall, now, span, chosen) {
  const end = now - stall.started_at - stall.duration_seconds;
  // Each factor of ten adds a third of the height, so that short stalls show beside long ones.
  const height = Math.min(Math.max(Math.log10(stall.duration_seconds / 0.002) / 3, 0.15), 1);
  const label = `${duration(stall.duration_seconds)}, ${stall.cause}${qualifiers(stall)}`;
  const title = [label, stall.handler, stall.site?.function].filter(Boolean).join("\n");
  return h(
    `a.mark${stall.suspected ? ".suspected" : ""}${stall.expected === null ? "" : ".expected"}`,
    {
      href: `#/stall/${stall.id}`,
      title,
      tabindex: -1,
      "aria-current": stall.id === chosen && "true",
      "data-hue": stall.cause,
      style: `right: ${(end / span) * 100}%; width: ${(stall.duration_seconds / span) * 100}%; height: ${height * 100}%`,
    },
  );
}

export function timeline(state, update, legend, chosen) {
  const { loops, stalls, now } = state.overview;
  const span = state.span ?? fittingSpan(state.overview);
  const inSpan = stalls.filter((stall) => stall.started_at + stall.duration_seconds > now - span);
  const lane = (loop) => {
    const busy = state.utilisation.get(loop.loop);
    return h(
      "div.lane",
      h("b.row", dot(healthOf(loop)), `Loop ${loop.loop}`),
      h(
        "div.row.optional.small",
        meter(busy ?? 0, "accent"),
        h("span.share.soft.figure", busy === undefined ? "" : `${percent(busy)} busy`),
      ),
      h(
        "span.optional.small.soft.clip",
        loop.hung ? `hung ${duration(loop.stalled_seconds)}` : `lag ${duration(loop.lag_seconds)}`,
      ),
      h(
        "div.track",
        inSpan
          .filter((stall) => stall.loop === loop.loop)
          .map((stall) => mark(stall, now, span, chosen)),
      ),
    );
  };
  const spans = Object.entries(SPANS).map(([name, seconds]) =>
    button(name, () => update({ span: seconds }), seconds === span),
  );
  // The store drops old records, and a lane that is empty for that reason must not look healthy.
  const cutShort = state.overview.forgotten && inSpan.length === stalls.length && stalls.length > 0;
  // With many loops the lanes scroll, and one that hangs must not be out of sight.
  const hungFirst = loops.length > 8 ? loops.toSorted((a, b) => b.hung - a.hung) : loops;
  return card(
    "Loops",
    [
      legend,
      h(
        "span.row.push",
        cutShort && h("span.small.soft", `Records begin ${ago(now - stalls[0].started_at)}`),
        spans,
      ),
    ],
    h(loops.length > 8 ? "div.lanes.many" : "div.lanes", hungFirst.map(lane)),
    h(
      "div.lane.axis.small.soft",
      h("div", h("span", ago(span)), h("span", ago(span / 2)), h("span", "now")),
    ),
  );
}
