//! Abuses the demo's shop over loopback for the given number of seconds. `scripts/soak` runs it.

mod abuse;
mod client;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/diagnosis/faults.rs"]
mod faults;
mod footprint;
mod load;
mod scrape;
mod service;
#[path = "../../cli/src/demo/shop.rs"]
mod shop;
mod subject;
#[path = "../../cli/src/demo/suppliers.rs"]
mod suppliers;
mod sys;
mod verdict;

use std::process::ExitCode;
use std::rc::Rc;
use std::time::{Duration, Instant};

use footprint::Footprint;
use load::Load;
use scrape::Scraper;
use subject::Subject;

/// The load stops after each round, so that a leak has nothing to hide behind.
const ROUNDS: u32 = 4;
const MIN_SECONDS: u64 = 40;

fn main() -> ExitCode {
    let argument = std::env::args().nth(1).unwrap_or_default();
    if argument == subject::SERVICE {
        service::run().expect("the service runs");
        return ExitCode::SUCCESS;
    }
    let Some(seconds) = argument.parse().ok().filter(|&seconds| seconds >= MIN_SECONDS) else {
        eprintln!("give the seconds to run, {MIN_SECONDS} or more, and not {argument:?}");
        return ExitCode::FAILURE;
    };
    // A check that fails in any task ends the run.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1)
    }));
    let subject = Subject::start();
    let runtime = loopwatch::Runtime::builder().loops(1).watch(false).build().unwrap();
    let has_passed = runtime.block_on(soak(&subject, Duration::from_secs(seconds)));
    subject.finish();
    println!("The soak {}.", if has_passed { "passed" } else { "FAILED" });
    ExitCode::from(u8::from(!has_passed))
}

async fn soak(subject: &Subject, length: Duration) -> bool {
    let load = Rc::new(Load::new(subject.shop));
    let mut scrapers = [Scraper::reconnecting, Scraper::connected].map(|new| new(subject.endpoint));
    let (mut abuses, mut footprints) = (0, Vec::new());
    load.call_each_shop_route().await;
    for round in 1..=ROUNDS {
        let until = Instant::now() + length / ROUNDS;
        let clients = load.start_clients(until);
        let scraping = scrapers.map(|scraper| loopwatch::spawn(scraper.run(until)));
        let peak = loopwatch::spawn(footprint::peak(subject.pid, load.clone(), until));
        abuses += abuse::repeat(subject, &load, until).await;
        for client in clients {
            client.await.unwrap();
        }
        let [first, second] = scraping;
        scrapers = [first.await.unwrap(), second.await.unwrap()];
        let footprint = Footprint::at_rest(subject, peak.await.unwrap()).await;
        println!("round {round}: {} replies so far; {footprint}", load.tally.replies.get());
        footprints.push(footprint);
    }
    let scrapes = scrapers.iter().map(|scraper| scraper.scrapes).sum();
    let run = verdict::Run { length, tally: &load.tally, abuses, scrapes, footprints };
    run.judge(subject).await
}
