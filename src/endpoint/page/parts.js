// Small pieces that several views use.

import { h } from "./dom.js";
import { duration, percent, sum } from "./format.js";

export const card = (title, extras, ...content) =>
  h("section.card", h("header.row.wrap", h("h2", title), extras), content);

export const section = (title, ...content) => h("section", h("h3", title), content);

export const empty = (title, ...text) =>
  h(
    "div.empty",
    h("img", { src: "page/icon.svg", width: 40, alt: "" }),
    h("h2", title),
    h("p", text),
  );

export const notice = (hue, title, ...text) =>
  h("p.notice", { "data-hue": hue }, h("b", title), text);

export const badge = (hue, text) => h("span.badge", { "data-hue": hue }, text);

export const dot = (hue) => h("span.dot", { "data-hue": hue });

export const button = (text, onclick, pressed) =>
  h("button.button", { onclick, "aria-pressed": pressed?.toString() }, text);

export const SUSPECTED = "This thread does not mark its handlers, so this may be many short ones.";

/** The cause of a stall or a site, with whatever qualifies it. */
export const badges = ({ cause, suspected, expected, ongoing }) => [
  badge(cause, cause),
  suspected && h("span.badge.outline", { "data-hue": "warn", title: SUSPECTED }, "suspected"),
  typeof expected === "string" &&
    h("span.badge.outline", { "data-hue": "plain", title: expected }, "expected"),
  ongoing && badge("bad", "ongoing"),
];

/** Returns the same qualifiers as plain text. */
export const qualifiers = ({ suspected, expected }) =>
  (suspected ? " (suspected)" : "") + (typeof expected === "string" ? " (expected)" : "");

export const meter = (share, hue) =>
  h("div.bar", h("span", { "data-hue": hue, style: `width: ${Math.min(share, 1) * 100}%` }));

/** One bar, divided among `parts`, each of which is [hue, label, seconds]. */
export function divided(parts) {
  const total = sum(parts, ([, , seconds]) => seconds);
  const shown = parts.filter(([, , seconds]) => seconds > total / 1000);
  const piece = ([hue, label, seconds]) =>
    h("span", {
      "data-hue": hue,
      style: `flex: ${seconds / total}`,
      title: `${label}: ${percent(seconds / total)}`,
    });
  const key = ([hue, label, seconds]) =>
    h("span.row", dot(hue), h("span.soft", label), duration(seconds));
  return {
    bar: h("div.bar.thick", shown.map(piece)),
    legend: h("div.legend.row.wrap", shown.map(key)),
  };
}

/** Labelled values. One that is absent is left out. */
export const facts = (values) =>
  h(
    "dl.facts",
    Object.entries(values).map(
      ([name, value]) => value != null && h("div", h("dt", name), h("dd", value)),
    ),
  );
