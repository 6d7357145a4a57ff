//! Runs the named groups of benchmarks, or all of them, and prints Markdown.

mod accuracy;
mod channels;
mod harness;
mod pools;
mod requests;
mod scrape;
mod stock_tokio;
mod tasks;
mod watch_cost;

const GROUPS: &[(&str, fn())] = &[
    ("memory", watch_cost::memory),
    ("tasks", tasks::run),
    ("tasks-wide", tasks::run_wide),
    ("channels", channels::run),
    ("channels-wide", channels::run_wide),
    ("requests", requests::run),
    ("requests-wide", requests::run_wide),
    ("watch", watch_cost::run),
    ("tokio", stock_tokio::run),
    ("tokio-service", stock_tokio::run_service),
    ("accuracy", accuracy::run),
    ("scrape", scrape::run),
    ("pool-sweep", pools::run_sweep),
    ("three-ways", pools::run_three_ways),
];

fn main() {
    channels::servers::become_one_if_asked();
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    if let Some(unknown) = wanted.iter().find(|name| !GROUPS.iter().any(|group| group.0 == *name)) {
        let known: Vec<_> = GROUPS.iter().map(|group| group.0).collect();
        eprintln!("there is no group {unknown:?}; the groups are {}", known.join(", "));
        std::process::exit(2);
    }
    for (name, run) in
        GROUPS.iter().filter(|group| wanted.is_empty() || wanted.iter().any(|name| name == group.0))
    {
        println!("\n## {name}\n");
        run();
    }
}
