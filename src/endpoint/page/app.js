// The page's state, its address, and the polling that keeps it live.

import { h, patch } from "./dom.js";
import * as flame from "./flame.js";
import { count, duration, sum } from "./format.js";
import * as overview from "./overview.js";
import { button, dot, notice } from "./parts.js";
import * as pools from "./pools.js";
import * as threads from "./threads.js";

const POLL_MS = 1000;
const FETCH_TIMEOUT_MS = 10_000;
/** The number of polls over which utilisation and the share of time blocked are averaged. */
const [UTILISATION_POLLS, BLOCKED_POLLS] = [5, 60];

// A view loads what it needs beyond the overview, and renders the state.
const VIEWS = new Map([
  ["", { title: "Stalls", ...overview }],
  ["flame", { title: "Flame graph", ...flame }],
  ["threads", { title: "Threads", ...threads }],
  ["pools", { title: "Pools", ...pools }],
]);
const viewOf = (route) => VIEWS.get(route.view) ?? VIEWS.get("");

let state = { route: readRoute(), history: [] };
let [timer, newestPoll] = [0, 0];

function readRoute() {
  const [, view = "", id] = location.hash.split("/");
  return { view, id };
}

/** The JSON at `path`, or null if there is none. */
async function get(path) {
  // The base is not the page's own URL, since `fetch` refuses one that carries a password.
  const response = await fetch(new URL(path, location.origin + location.pathname), {
    signal: AbortSignal.timeout(FETCH_TIMEOUT_MS),
  });
  if (response.ok) return response.json();
  if (response.status === 404) return null;
  throw new Error(await response.text());
}

/** Rates from the counters of recent polls. A counter that fell means that the process restarted. */
function rates(history, { now, loops, stall_seconds }) {
  const busy = new Map(loops.map((loop) => [loop.loop, loop.busy_seconds]));
  const latest = { now, busy, lost: sum(Object.values(stall_seconds), Number) };
  const precedes = (old) =>
    old.now < now && [...old.busy].every(([loop, was]) => was <= busy.get(loop));
  const before = history.filter(precedes).slice(-BLOCKED_POLLS);
  const [oldest, recent] = [before[0], before.slice(-UTILISATION_POLLS)[0]];
  const shareOf = ([loop, was]) => [loop, Math.min((busy.get(loop) - was) / (now - recent.now), 1)];
  const seconds = oldest && now - oldest.now;
  return {
    history: [...before, latest],
    utilisation: new Map([...(recent?.busy ?? [])].map(shareOf)),
    blockedShare: oldest && {
      seconds,
      share: Math.min((latest.lost - oldest.lost) / seconds / loops.length, 1) || 0,
    },
  };
}

/** Loads the view that the address names, with `changes` to the state, and goes on doing so. */
async function poll(changes = {}) {
  clearTimeout(timer);
  const [mine, route] = [++newestPoll, readRoute()];
  let loaded;
  try {
    const overview = state.paused ? state.overview : await get("api/overview");
    const fresh = {
      ...changes,
      route,
      overview,
      ...(state.paused ? {} : rates(state.history, overview)),
    };
    if (route.view !== "threads") fresh.dump = null;
    loaded = { ...fresh, ...(await viewOf(route).load({ ...state, ...fresh }, get)), error: null };
  } catch (error) {
    loaded = { error };
  }
  if (mine !== newestPoll) return;
  if (!state.paused && !document.hidden) timer = setTimeout(poll, POLL_MS);
  update(loaded);
}

function update(changes, { reload } = {}) {
  if (reload) return poll(changes);
  state = { ...state, ...changes };
  const [hue, text] = status();
  document.title = `${hue === "good" ? "" : `${text} · `}${state.overview?.program ?? ""} loopwatch`;
  const content = state.overview && viewOf(state.route).render(state, update);
  const trouble =
    state.error &&
    notice(
      "bad",
      "No answer",
      `${state.error.message.trim().replace(/\.$/, "")}. What is shown is not current.`,
    );
  const main = h(
    trouble ? "main.stale" : "main",
    { "data-key": viewOf(state.route).title },
    trouble,
    state.overview?.losses.map((loss) => notice("warn", `No ${loss.what}`, `Since ${loss.remedy}.`)),
    content,
  );
  patch(document.getElementById("app"), h("div", { id: "app" }, header(hue, text), main));
}

function status() {
  if (state.error) return ["bad", "Not connected"];
  if (state.paused) return ["plain", "Paused"];
  const { loops } = state.overview;
  const [hung, stalled] = [
    loops.filter((loop) => loop.hung),
    loops.filter((loop) => loop.stalled_seconds > 0),
  ];
  if (hung.length === 1)
    return ["bad", `Loop ${hung[0].loop} has hung for ${duration(hung[0].stalled_seconds)}`];
  if (hung.length > 1) return ["bad", `${hung.length} loops have hung`];
  return stalled.length > 0
    ? ["warn", `${count(stalled.length, "loop")} blocked`]
    : ["good", `${count(loops.length, "loop")} running`];
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme
    ? dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.loopwatchTheme = dataset.theme = isDark ? "light" : "dark";
}

function switchPause() {
  update({ paused: !state.paused });
  poll();
}

function header(hue, text) {
  const tab = ([name, view]) =>
    h(
      "a",
      { href: `#/${name}`, "aria-current": view === viewOf(state.route) && "page" },
      view.title,
    );
  return h(
    "header.top",
    h(
      "div.row.wrap",
      h(
        "a.brand.row",
        { href: "#/" },
        h("img", { src: "page/icon.svg", width: 22, alt: "" }),
        "loopwatch",
      ),
      h(
        "span.program.soft",
        state.overview && `${state.overview.program} · pid ${state.overview.pid}`,
      ),
      h("nav", [...VIEWS].map(tab)),
      h("span.status.row.push", { "data-hue": hue }, dot(hue), text),
      h(
        "span.row",
        state.overview && button(state.paused ? "Resume" : "Pause", switchPause),
        button("Theme", switchTheme),
      ),
    ),
  );
}

addEventListener("hashchange", async () => {
  await poll();
  if (state.route.id)
    document.querySelector(".detail header")?.scrollIntoView({ block: "nearest" });
});
document.addEventListener("visibilitychange", () => poll());
poll();
if (localStorage.loopwatchTheme)
  document.documentElement.dataset.theme = localStorage.loopwatchTheme;
