// Stalled time as a flame graph, drawn downwards from the handlers.

import { h } from "./dom.js";
import { duration, functionOf, percent, place } from "./format.js";
import { button, card, empty } from "./parts.js";

const ROW_HEIGHT = 26;
/** Boxes under this share of the width are left out, until a zoom widens them. */
const NARROWEST = 0.002;

export async function load(_, get) {
  return { profile: await get("api/profile") };
}

const box = (name, rest) => ({ name, seconds: 0, causes: new Map(), children: new Map(), ...rest });

/** Returns the frames from the handler inwards, without those that only lead to the application. */
function pathOf(sample, frames) {
  const inwards = sample.frames.map((index) => frames[index]).reverse();
  const path = inwards.slice(
    Math.max(
      inwards.findIndex((frame) => frame.own),
      0,
    ),
  );
  return [
    { name: sample.root, own: true },
    ...path.map((frame) => ({ name: functionOf(frame), own: frame.own, place: place(frame) })),
  ];
}

function grow({ frames, samples }) {
  const root = box("All stalled time");
  for (const sample of samples) {
    let parent = root;
    root.seconds += sample.seconds;
    for (const { name, own, place } of pathOf(sample, frames)) {
      // Own frames are told apart by line, as sites are.
      const key = own && place ? `${name} ${place}` : name;
      if (!parent.children.has(key)) parent.children.set(key, box(name, { key, own, place }));
      parent = parent.children.get(key);
      parent.seconds += sample.seconds;
      parent.causes.set(sample.cause, (parent.causes.get(sample.cause) ?? 0) + sample.seconds);
    }
  }
  return root;
}

const mainCause = ({ causes }) => [...causes].sort((a, b) => b[1] - a[1])[0]?.[0] ?? "plain";

/** Shortens a function's path to its type or module and its name, to fit in a box. */
function shorten(name) {
  const withoutTrait = name.replace(/^<([^<> ]+).*>::/, "$1::");
  const parts = withoutTrait.replace(/<.*>/, "").split("::").filter(Boolean);
  const named = parts.findLastIndex((part) => !part.startsWith("{"));
  return parts.slice(Math.max(named - 1, 0)).join("::");
}

export function render({ profile, zoom = [], search = "" }, update) {
  const root = grow(profile);
  if (root.seconds === 0) {
    return h(
      "div.card",
      empty(
        "No stalled time so far",
        "The stacks of every stall add up here, the widest costing most.",
      ),
    );
  }
  const boxes = [];
  let deepest = 0;
  const draw = (node, path, left, width) => {
    const isAbove = path.length < zoom.length;
    const unmatched = !node.name.toLowerCase().includes(search.toLowerCase());
    const [cause, cost] = [
      mainCause(node),
      `${duration(node.seconds)}, ${percent(node.seconds / root.seconds)}`,
    ];
    deepest = Math.max(deepest, path.length);
    boxes.push(
      h(
        `button.clip${node.own ? ".own" : ""}${isAbove ? ".above" : ""}${unmatched ? ".unmatched" : ""}`,
        {
          "data-hue": cause,
          style: `top: ${path.length * ROW_HEIGHT}px; left: ${left * 100}%; width: ${width * 100}%`,
          title: [node.name, node.place, node === root ? cost : `${cost}, ${cause}`]
            .filter(Boolean)
            .join("\n"),
          onclick: () => update({ zoom: path }),
        },
        path.length < 2
          ? `${node.name} · ${duration(node.seconds)}`
          : width > 0.6
            ? node.name
            : shorten(node.name),
      ),
    );
    // Boxes are sorted by name, so that they keep their places as the figures change.
    for (const key of isAbove ? [zoom[path.length]] : [...node.children.keys()].sort()) {
      const child = node.children.get(key);
      const share = isAbove ? 1 : (width * child.seconds) / node.seconds;
      if (child && share >= NARROWEST) draw(child, [...path, key], left, share);
      left += share;
    }
  };
  draw(root, [], 0, 1);
  const find = {
    type: "search",
    placeholder: "Find a function",
    "aria-label": "Find a function",
    value: search,
  };
  return card(
    "Stalled time since the start",
    h(
      "span.row.wrap.push",
      h("input.search", { ...find, oninput: (event) => update({ search: event.target.value }) }),
      h("a.button", { href: "debug/pprof/stalls" }, "pprof"),
      h("a.button", { href: "debug/folded/stalls" }, "Folded stacks"),
      zoom.length > 0 && button("Zoom out", () => update({ zoom: [] })),
    ),
    h("div.flame", { style: `height: ${(deepest + 1) * ROW_HEIGHT}px` }, boxes),
    h(
      "footer.small.soft",
      "Width is time lost, and colour is the cause. Strong boxes are your own code. Click one to zoom.",
    ),
  );
}
