//! Runs the named groups of benchmarks, or all of them, and prints Markdown.

mod accuracy;
mod harness;
mod holders;
mod overloaded;
mod pools;
mod scrape;
mod serving;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/shared/waiting.rs"]
mod shared;
mod stock_tokio;
mod tasks;
mod watch_cost;

const GROUPS: &[(&str, fn())] = &[
    ("memory", watch_cost::memory),
    ("tasks", tasks::run),
    ("tasks-wide", tasks::run_wide),
    ("channels", serving::channels),
    ("channels-wide", serving::channels_wide),
    ("requests", serving::requests),
    ("requests-wide", serving::requests_wide),
    ("instructions", serving::count_instructions),
    ("watch", watch_cost::run),
    ("watch-serving", serving::watch_under_load),
    ("watch-rates", serving::watch_at_each_rate),
    ("tokio", stock_tokio::run),
    ("tokio-service", serving::tokio_service),
    ("accuracy", accuracy::run),
    ("accuracy-overloaded", overloaded::run),
    ("holders", holders::run),
    ("scrape", scrape::run),
    ("pool-sweep", pools::run_sweep),
    ("three-ways", pools::run_three_ways),
];

fn main() {
    serving::serve_if_requested();
    overloaded::hog_if_requested();
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    if let Some(unknown) = wanted.iter().find(|name| !GROUPS.iter().any(|group| group.0 == *name)) {
        let known: Vec<_> = GROUPS.iter().map(|group| group.0).collect();
        eprintln!("there is no group {unknown:?}; the groups are {}, mistakes", known.join(", "));
        std::process::exit(2);
    }
    for (name, run) in
        GROUPS.iter().filter(|group| wanted.is_empty() || wanted.iter().any(|name| name == group.0))
    {
        println!("\n## {name}\n");
        run();
    }
}
