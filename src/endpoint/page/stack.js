// A stack, with the application's own frames in view and long runs of others folded.

import { h } from "./dom.js";
import { count, functionOf, place } from "./format.js";

/** Shortens a library's path, since only its end is informative. */
const shortPlace = (frame) =>
  frame.own ? place(frame) : place(frame).split("/").slice(-2).join("/");

const row = (frame, blamed) =>
  h(
    `div.frame${frame.own ? ".own" : ""}${blamed ? ".blamed" : ""}`,
    { title: frame.inlined ? `${place(frame)} (inlined)` : place(frame) },
    h("code", functionOf(frame)),
    h("code", shortPlace(frame) || frame.module),
  );

const fold = (frames, noun) =>
  frames.length > 1
    ? h(
        "details",
        h("summary", count(frames.length, noun)),
        frames.map((frame) => row(frame)),
      )
    : frames.map((frame) => row(frame));

/** `frames` are innermost first. The frame of the site `blame` is marked, or else the innermost own. */
export function stack({ frames, truncated, handler_frames }, blame) {
  const inHandler = frames.slice(0, handler_frames || frames.length);
  const site = inHandler.findIndex((frame) => frame.own);
  const ofSite = inHandler.findIndex((frame) => frame.own && frame.function === blame?.function);
  const blamed = ofSite < 0 ? site : ofSite;
  // The innermost call and the call that the site made are the most informative frames.
  const inView = (frame, index) =>
    frame.own || index === 0 || index === site - 1 || (site < 0 && index < 8);
  const rows = [];
  let folded = [];
  inHandler.forEach((frame, index) => {
    if (!inView(frame, index)) return folded.push(frame);
    rows.push(fold(folded, "library frame"), row(frame, blame && index === blamed));
    folded = [];
  });
  rows.push(fold([...folded, ...frames.slice(inHandler.length)], "outer frame"));
  return h(
    "div.stack",
    rows,
    truncated && h("div.frame.small", "The outer frames could not be found."),
  );
}
