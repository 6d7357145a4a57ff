//! Starts the service, loads and disrupts it over loopback, and checks the results.

mod checks;
mod client;
mod disruptions;
mod load;
mod process;
mod scrape;
mod usage;

use std::rc::Rc;
use std::time::{Duration, Instant};

use load::Load;
use process::ServiceProcess;
use scrape::Scraper;
use usage::Usage;

/// The load stops after each round, because a leak is easiest to see in a service that is at rest.
const ROUNDS: u32 = 4;

/// Runs the soak with load for `length` in all, and returns whether every check passed.
pub fn run(length: Duration) -> bool {
    let service = ServiceProcess::start();
    let runtime = loopwatch::Runtime::builder().loops(1).watch(false).build().unwrap();
    let has_passed = runtime.block_on(run_rounds(&service, length));
    service.finish();
    has_passed
}

async fn run_rounds(service: &ServiceProcess, length: Duration) -> bool {
    let load = Rc::new(Load::new(service.shop));
    let mut scrapers = [Scraper::reconnecting, Scraper::connected].map(|new| new(service.endpoint));
    let (mut disruptions, mut rounds) = (0, Vec::new());
    load.call_each_shop_route().await;
    for round in 1..=ROUNDS {
        let until = Instant::now() + length / ROUNDS;
        let clients = load.start_clients(until);
        let scraping = scrapers.map(|scraper| loopwatch::spawn(scraper.run(until)));
        let peak = loopwatch::spawn(usage::peak(service.pid, load.clone(), until));
        disruptions += disruptions::repeat(service, &load, until).await;
        for client in clients {
            client.await.unwrap();
        }
        let [first, second] = scraping;
        scrapers = [first.await.unwrap(), second.await.unwrap()];
        let usage = Usage::at_rest(service, peak.await.unwrap()).await;
        println!("round {round}: {} replies so far; {usage}", load.counts.replies.get());
        rounds.push(usage);
    }
    let scrapes = scrapers.iter().map(|scraper| scraper.scrapes).sum();
    let run = checks::Run { length, counts: &load.counts, disruptions, scrapes, rounds };
    run.check(service).await
}
