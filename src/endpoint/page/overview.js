// The first view: the loops now, the sites ranked by time lost, and one of them in full.

import { siteDetail, stallDetail, whereOf } from "./detail.js";
import { h } from "./dom.js";
import { ago, count, duration, percent, place, sum } from "./format.js";
import { badges, card, divided, empty, meter } from "./parts.js";
import { healthOf, timeline } from "./timeline.js";

const MAX_SITES = 100;
const MAX_RECENT = 50;

/** What is shown in full: what the address names, or else the worst site, or the newest stall. */
function choose({ route, sites, overview }) {
  if (route.view === "stall") return { stall: Number(route.id) };
  const site = route.view === "site" ? route.id : sites[0]?.id;
  return site === undefined ? { stall: overview.stalls.at(-1)?.id } : { site };
}

export async function load(state, get) {
  const { sites } = await get("api/sites");
  const chosen = choose({ ...state, sites });
  const ofSite = (stall) => stall.site?.id === chosen.site && stall.expected === null;
  const id = chosen.site === undefined ? chosen.stall : state.overview.stalls.findLast(ofSite)?.id;
  const stall = Number.isInteger(id) ? await get(`api/stalls/${id}`) : null;
  if (stall || chosen.site === undefined) return { sites, chosen, stall };
  const { frames, samples } = await get(`api/profile?site=${encodeURIComponent(chosen.site)}`);
  const sample = samples[0] && { frames: samples[0].frames.map((index) => frames[index]) };
  return { sites, chosen, stall, sample };
}

const tile = (title, figure, note, hue) =>
  h(
    "div.card.tile",
    { "data-hue": hue },
    h("h3", title),
    h("strong", figure),
    h("div.small.soft.clip", note),
  );

function tiles({ overview: { loops }, utilisation, blockedShare, sites }, lost) {
  const worst = loops.reduce((a, b) => (b.stalled_seconds > a.stalled_seconds ? b : a), loops[0]);
  const stalled = loops.filter((loop) => loop.stalled_seconds > 0).length;
  const busiest = [...utilisation].sort((a, b) => b[1] - a[1])[0];
  const threshold = Math.min(...loops.map((loop) => loop.threshold_seconds));
  return h(
    "div.tiles",
    tile(
      "Blocked right now",
      `${stalled} of ${count(loops.length, "loop")}`,
      stalled > 0
        ? `loop ${worst.loop}, for ${duration(worst.stalled_seconds)}`
        : "none is past the threshold",
      stalled > 0 && healthOf(worst),
    ),
    tile(
      "Time blocked",
      blockedShare ? percent(blockedShare.share) : "–",
      blockedShare ? `of the last ${duration(Math.round(blockedShare.seconds))}` : "measuring",
    ),
    tile(
      "Stalls",
      sum(loops, (loop) => loop.stalls).toLocaleString("en"),
      loops.length > 0 && `longer than ${duration(threshold)}`,
    ),
    tile("Time lost", duration(lost), `since the start, ${count(sites.length, "site")}`),
    tile(
      "Busiest loop",
      busiest ? percent(busiest[1]) : "–",
      busiest ? `loop ${busiest[0]}` : "measuring",
    ),
  );
}

function siteList({ sites, chosen }) {
  const item = (site) =>
    h(
      "a.item",
      {
        href: `#/site/${encodeURIComponent(site.id)}`,
        "data-hue": site.cause,
        "aria-current": site.id === chosen.site && "true",
      },
      h(
        "div.row",
        h("code.clip", { title: site.function }, h("b", site.function)),
        badges(site),
        h("b.push.figure", duration(site.total_seconds)),
      ),
      h(
        "div.row.small.soft",
        h("span.clip", [place(site), site.handler].filter(Boolean).join(" · ")),
        h(
          "span.push.figure",
          `${count(site.count, "stall")}, worst ${duration(site.worst_seconds)}`,
        ),
      ),
      meter(site.total_seconds / sites[0].total_seconds, site.cause),
    );
  return card(
    "Sites by time lost",
    sites.length > MAX_SITES &&
      h("a.push.small", { href: "api/sites" }, `${MAX_SITES} of ${sites.length}`),
    sites.length > 0
      ? h(
          "ol.list.sites",
          sites.slice(0, MAX_SITES).map((site) => h("li", item(site))),
        )
      : h("p.body.soft", "No line of code has been blamed."),
  );
}

function stallList(title, stalls, { chosen, overview: { now } }) {
  const item = (stall) =>
    h(
      "a.item.brief",
      {
        href: `#/stall/${stall.id}`,
        "data-hue": stall.cause,
        "aria-current": stall.id === chosen.stall && "true",
      },
      h("b.figure.length", duration(stall.duration_seconds)),
      badges(stall),
      stall.handler === null
        ? h("span.clip.soft", "no handler is at fault")
        : h("span.clip", stall.handler),
      h("span.push.small.soft.figure", `${whereOf(stall)} · ${ago(now - stall.started_at)}`),
    );
  // Without this, a stall that never ends would sink out of the list.
  const newest = stalls
    .toReversed()
    .sort((a, b) => b.ongoing - a.ongoing)
    .slice(0, MAX_RECENT);
  const save = h("a.push.small", { href: "api/stalls", download: "stalls.json" }, "Save as JSON");
  return (
    stalls.length > 0 &&
    card(
      title,
      save,
      h(
        "ol.list.stalls",
        newest.map((stall) => h("li", item(stall))),
      ),
    )
  );
}

export function render(state, update) {
  const { overview, sites, chosen, route } = state;
  const causes = Object.entries(overview.stall_seconds).sort((a, b) => b[1] - a[1]);
  const lost = sum(causes, ([, seconds]) => seconds);
  const { legend } = divided(causes.map(([cause, seconds]) => [cause, cause, seconds]));
  const top = [tiles(state, lost), timeline(state, update, legend, chosen.stall)];
  if (overview.stalls.length + overview.slow_jobs.length + sites.length === 0 && !route.id) {
    const text =
      "When a handler keeps a loop waiting past the threshold, its line, its cause and a fix appear here.";
    return [top, h("div.card", empty("No stalls so far", text))];
  }
  const detail =
    chosen.site !== undefined
      ? siteDetail(
          sites.find((site) => site.id === chosen.site),
          state,
          overview.now,
          lost,
        )
      : chosen.stall !== undefined && stallDetail(state.stall, overview.now);
  const lists = [
    siteList(state),
    stallList("Newest stalls", overview.stalls, state),
    stallList("Slow pool jobs", overview.slow_jobs, state),
  ];
  return [
    top,
    h(route.id ? "div.split.chosen" : "div.split", h("div.column", lists), h("div.detail", detail)),
  ];
}
