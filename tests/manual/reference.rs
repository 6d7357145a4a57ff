//! The reference lists all of the metrics, routes, settings and features, and no others.

use std::collections::{BTreeMap, BTreeSet};

use loopwatch::Runtime;
use loopwatch::net::TcpListener;

use crate::shared::{http_get, ms, wait_for};
use crate::{files, words};

const REFERENCE: &str = include_str!("../../docs/reference.md");

/// A metric's type and labels, by its name.
type Metrics = BTreeMap<String, (String, BTreeSet<String>)>;

/// Returns each backquoted item in the first column of the section's tables, with the cell beside
/// it.
fn rows(section: &str) -> Vec<(&'static str, &'static str)> {
    let section = REFERENCE.split("\n## ").find(|it| it.starts_with(section)).unwrap();
    let rows = section.lines().filter_map(|line| line.strip_prefix('|')?.split_once('|'));
    let items = |(first, rest): (&'static str, &'static str)| {
        let second = rest.split('|').next().unwrap().trim();
        first.split('`').skip(1).step_by(2).map(move |item| (item, second))
    };
    rows.flat_map(items).collect()
}

fn documented_metrics() -> Metrics {
    let metric = |(item, kind): (&str, &str)| {
        let mut parts = item.split_terminator(['{', ',', '}']).map(String::from);
        (parts.next().unwrap(), (kind.to_owned(), parts.collect()))
    };
    rows("Metrics").into_iter().map(metric).collect()
}

fn scraped_metrics(runtime: &Runtime) -> Metrics {
    let (_, text) = http_get(runtime.watch().endpoint().unwrap(), "/metrics");
    let metric = |family: &str| {
        let mut lines = family.lines();
        let (name, kind) = lines.next().unwrap().split_once(' ').unwrap();
        let before_values = lines.next().unwrap().split("=\"").collect::<Vec<_>>();
        let labels = before_values.iter().rev().skip(1).flat_map(|it| it.rsplit(['{', ',']).next());
        let labels = labels.filter(|&label| label != "le").map(String::from).collect();
        (name.to_owned(), (kind.to_owned(), labels))
    };
    text.split("# TYPE ").skip(1).map(metric).collect()
}

fn serving() -> Runtime {
    let builder = Runtime::builder().loops(1).log(false).listen("127.0.0.1:0");
    builder.serve_registry(prometheus::Registry::new()).build().unwrap()
}

/// This reads the source, since a scrape would miss a metric that appears only in some other state.
#[test]
fn the_metrics_are_those_that_the_code_names() {
    let code = [
        "export/metrics",
        "endpoint/registries.rs",
        "channel/metrics.rs",
        "net/metrics.rs",
        "pool/metrics.rs",
    ]
    .map(|path| files(format!("src/{path}"), "rs"))
    .concat();
    let named = code.iter().flat_map(|(_, text)| words(text, "\"", "loopwatch_"));
    let named: BTreeSet<_> = named.map(String::from).collect();
    assert_eq!(documented_metrics().into_keys().collect::<BTreeSet<_>>(), named);
}

#[test]
fn each_metric_has_the_type_and_labels_that_a_scrape_shows() {
    let (runtime, documented) = (serving(), documented_metrics());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    runtime.handle().loops()[0].spawn(listener.serve(|_, _| async {}));
    // Sites and advice have no series until there have been stalls and jobs.
    let scraped = wait_for("every metric has a series", || {
        runtime.block_on(async {
            loopwatch::spawn_blocking(|| std::thread::sleep(ms(50))).await.unwrap();
            std::thread::sleep(ms(20));
        });
        Some(scraped_metrics(&runtime)).filter(|it| it.len() >= documented.len())
    });
    assert_eq!(documented, scraped);
}

#[test]
fn the_routes_are_those_that_the_code_names_and_each_answers() {
    let runtime = serving();
    runtime.block_on(async { std::thread::sleep(ms(50)) });
    let id = runtime.watch().report().stalls[0].id.to_string();
    for (route, _) in rows("Routes") {
        let answer = http_get(runtime.watch().endpoint().unwrap(), &route.replace("ID", &id));
        assert_eq!(answer.0, 200, "{route}");
    }
    let lines = include_str!("../../src/endpoint/routes.rs").lines();
    let arms = lines.filter_map(|line| line.trim().strip_prefix("\"/")?.split_once("\" =>"));
    let are_listed = arms.map(|(route, _)| REFERENCE.contains(&format!("`/{route}`")));
    assert_eq!(
        are_listed.collect::<BTreeSet<_>>(),
        [true].into(),
        "a route is not in the reference"
    );
}

#[test]
fn the_settings_are_the_builders_methods_each_with_its_variable() {
    let takes_code = ["on_stall_start", "on_stall_end", "serve_registry"];
    let code = files("src/builder", "rs");
    let lines = code.iter().flat_map(|(_, text)| text.lines());
    let methods = lines.filter(|it| it.contains("(mut self")).flat_map(|it| words(it, "fn ", ""));
    let settings = methods.filter(|method| !takes_code.contains(method));
    let settings = settings.map(|it| (it, format!("`LOOPWATCH_{}`", it.to_uppercase())));
    let documented = rows("Settings").into_iter().filter(|row| row.1.starts_with("`LOOPWATCH_"));
    let documented = documented.map(|(method, variable)| (method, variable.to_owned()));
    assert_eq!(documented.collect::<BTreeMap<_, _>>(), settings.collect());
}

#[test]
fn the_features_are_those_of_the_manifest() {
    let table = include_str!("../../Cargo.toml").split("\n[").find(|it| it.starts_with("features"));
    let features = table.unwrap().lines().filter_map(|line| Some(line.split_once(" = [")?.0));
    let documented = rows("Features").into_iter().map(|row| row.0).chain(["default", "full"]);
    assert_eq!(documented.collect::<BTreeSet<_>>(), features.collect());
}
