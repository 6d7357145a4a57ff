// The kinds of panel and the variables that both dashboards are made of.

import * as common from "@grafana/grafana-foundation-sdk/common";
import * as grafana from "@grafana/grafana-foundation-sdk/dashboard";
import * as heatmaps from "@grafana/grafana-foundation-sdk/heatmap";
import { DataqueryBuilder } from "@grafana/grafana-foundation-sdk/prometheus";
import * as stats from "@grafana/grafana-foundation-sdk/stat";
import * as tables from "@grafana/grafana-foundation-sdk/table";
import * as graphs from "@grafana/grafana-foundation-sdk/timeseries";

const DATA_SOURCE = { type: "prometheus", uid: "${datasource}" };

/** The label matchers for the chosen processes. */
export const CHOSEN = 'job=~"$job", instance=~"$instance"';

/** A query that is drawn over time. */
export const overTime = (expr, legend) =>
  new DataqueryBuilder().datasource(DATA_SOURCE).expr(expr).range().legendFormat(legend);

/** A query for one value of each series, at the end of the time range. */
export const now = (expr) => new DataqueryBuilder().datasource(DATA_SOURCE).expr(expr).instant();

function panel(builder, { title, description, unit, width, height, queries }) {
  return builder
    .title(title)
    .description(description)
    .unit(unit)
    .span(width)
    .height(height)
    .datasource(DATA_SOURCE)
    .targets(queries.map((query, index) => query.refId("ABCDEFGH"[index])));
}

const fixed = (fixedColor) => ({ id: "color", value: { mode: "fixed", fixedColor } });

/** One large figure. It is green, then orange from `warn`, then red from `bad`. */
export function stat({ query, warn, bad, none, ...rest }) {
  const steps = [
    { value: null, color: warn === undefined ? "text" : "green" },
    { value: warn, color: "orange" },
    { value: bad, color: "red" },
  ].filter((step) => step.value !== undefined);
  return panel(new stats.PanelBuilder(), { width: 4, height: 4, queries: [now(query)], ...rest })
    .graphMode("none")
    .colorMode("value")
    .noValue(none ?? "No data")
    .reduceOptions(new common.ReduceDataOptionsBuilder().calcs(["lastNotNull"]))
    .thresholds(new grafana.ThresholdsConfigBuilder().mode("absolute").steps(steps));
}

/** Lines over time. `colours` fixes the colours of series by their names. */
export function graph({ stacked = false, colours = {}, softMax, ...rest }) {
  const builder = panel(new graphs.PanelBuilder(), { width: 12, height: 8, ...rest })
    .min(0)
    .lineWidth(stacked ? 1 : 2)
    .fillOpacity(stacked ? 60 : 8)
    .showPoints("never")
    .stacking(new common.StackingConfigBuilder().mode(stacked ? "normal" : "none"))
    .legend(
      new common.VizLegendOptionsBuilder().showLegend(true).displayMode("list").placement("bottom"),
    )
    .tooltip(new common.VizTooltipOptionsBuilder().mode("multi").sort("desc"));
  if (softMax !== undefined) builder.axisSoftMax(softMax);
  for (const [name, colour] of Object.entries(colours)) {
    builder.overrideByName(name, [fixed(colour)]);
  }
  return builder;
}

/** A histogram's buckets over time. `unit` is that of the cells, and `axisUnit` of the bounds. */
export function heatmap({ query, axisUnit, ...rest }) {
  const queries = [overTime(query, "{{le}}").format("heatmap")];
  const colours = new heatmaps.HeatmapColorOptionsBuilder().mode("scheme").scheme("Oranges");
  return panel(new heatmaps.PanelBuilder(), { width: 12, height: 8, queries, ...rest })
    .maxDataPoints(120)
    .calculate(false)
    .cellGap(1)
    .color(colours.steps(64).reverse(true))
    .filterValues(new heatmaps.FilterValueRangeBuilder().le(1e-9))
    .cellValues(new heatmaps.CellValuesBuilder().unit(rest.unit))
    .yAxis(new heatmaps.YAxisConfigBuilder().unit(axisUnit).axisPlacement("left"))
    .tooltip(new heatmaps.HeatmapTooltipBuilder().mode("single"));
}

/**
 * A table with a column for each of `columns`, in their order. A column shows either a `label` or
 * the value of its `query`. Rows of different queries are joined where their labels are the same.
 */
export function table({ columns, sortBy, none, ...rest }) {
  const valued = columns.filter((column) => column.query);
  const field = (column) =>
    column.label ?? (valued.length > 1 ? `Value #${"ABCDEFGH"[valued.indexOf(column)]}` : "Value");
  const byField = (value) =>
    Object.fromEntries(columns.map((column, index) => [field(column), value(column, index)]));
  const queries = valued.map((column) => now(column.query).format("table"));
  const builder = panel(new tables.PanelBuilder(), { width: 24, height: 8, queries, ...rest })
    .cellHeight("sm")
    .sortBy([new common.TableSortByFieldStateBuilder().displayName(sortBy).desc(true)])
    .withTransformation({ id: "merge", options: {} })
    .withTransformation({
      id: "organize",
      options: {
        excludeByName: { Time: true },
        indexByName: byField((_, index) => index),
        renameByName: byField((column) => column.title),
      },
    });
  if (none) builder.noValue(none);
  for (const { title, unit, width, bar, link, words } of columns) {
    const properties = [
      unit && { id: "unit", value: unit },
      width && { id: "custom.width", value: width },
      bar && { id: "custom.cellOptions", value: { type: "gauge", mode: "basic" } },
      bar && { id: "min", value: 0 },
      bar && { id: "fieldMinMax", value: true },
      bar && fixed(bar),
      link && { id: "links", value: [{ targetBlank: true, ...link }] },
      words && { id: "mappings", value: [{ type: "value", options: words }] },
    ].filter(Boolean);
    if (properties.length > 0) builder.overrideByName(title, properties);
  }
  return builder;
}

/** A link from a table's row to a view of the built-in page of the row's instance. */
export const pageLink = (title, view, column = "Instance") => ({
  title,
  url: `http://\${__data.fields["${column}"]:raw}/#/${view}`,
});

function labelVariable(label, title, series) {
  const query = `label_values(${series}, ${label})`;
  return new grafana.QueryVariableBuilder(label)
    .label(title)
    .datasource(DATA_SOURCE)
    .query(query)
    .refresh(grafana.VariableRefresh.OnTimeRangeChanged)
    .sort(grafana.VariableSort.NaturalAsc)
    .multi(true)
    .includeAll(true)
    .allValue(".*")
    .current({ selected: true, text: "All", value: "$__all" });
}

/** A dashboard whose last variable chooses among the values of `label` in the metric `from`. */
export function dashboard({ uid, title, description, variable: { label, name, from }, rows }) {
  const everyProcess = "loopwatch_watchdog_age_seconds";
  const builder = new grafana.DashboardBuilder(title)
    .uid(uid)
    .description(description)
    .tags(["loopwatch"])
    .editable()
    .tooltip(grafana.DashboardCursorSync.Crosshair)
    .time({ from: "now-30m", to: "now" })
    .refresh("30s")
    .link(
      new grafana.DashboardLinkBuilder("loopwatch")
        .type("dashboards")
        .tags(["loopwatch"])
        .includeVars(true)
        .keepTime(true),
    )
    .withVariable(
      new grafana.DatasourceVariableBuilder("datasource").label("Data source").type("prometheus"),
    )
    .withVariable(labelVariable("job", "Job", everyProcess))
    .withVariable(labelVariable("instance", "Instance", `${everyProcess}{job=~"$job"}`))
    .withVariable(labelVariable(label, name, `${from}{${CHOSEN}}`));
  let id = 0;
  for (const [heading, panels] of Object.entries(rows)) {
    if (heading) builder.withRow(new grafana.RowBuilder(heading).id(++id));
    for (const each of panels) builder.withPanel(each.id(++id));
  }
  const built = builder.build();
  // The SDK gives every variable the `auto*` keys of an interval variable, which the schema refuses.
  built.templating.list = built.templating.list.map((variable) =>
    Object.fromEntries(Object.entries(variable).filter(([key]) => !key.startsWith("auto"))),
  );
  // Grafana has since moved a table's footer to its fields.
  for (const { options } of built.panels) delete options?.footer;
  return built;
}
