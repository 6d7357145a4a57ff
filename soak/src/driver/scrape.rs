//! Scrapes the metrics, and checks that no counter ever falls.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use loopwatch::time::sleep;

use super::client::Connection;

const INTERVAL: Duration = Duration::from_millis(500);

/// The value of each series in one scrape.
#[derive(Default)]
pub struct Scrape(pub HashMap<String, f64>);

impl Scrape {
    pub async fn take(endpoint: &Connection) -> Self {
        let text = endpoint.get("/metrics").await;
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        let series = lines.map(|line| line.rsplit_once(' ').unwrap());
        Self(series.map(|(name, value)| (name.to_owned(), value.parse().unwrap())).collect())
    }

    /// Returns the values of the series that start with `prefix`.
    pub fn values(&self, prefix: &str) -> impl Iterator<Item = f64> {
        self.0.iter().filter(move |series| series.0.starts_with(prefix)).map(|series| *series.1)
    }
}

pub struct Scraper {
    pub scrapes: u64,
    endpoint: SocketAddr,
    reconnects: bool,
    last: Scrape,
}

impl Scraper {
    pub fn reconnecting(endpoint: SocketAddr) -> Self {
        Self { scrapes: 0, endpoint, reconnects: true, last: Scrape::default() }
    }

    /// Makes a scraper that keeps its connection, so it is served even when the service has run out
    /// of descriptors.
    pub fn connected(endpoint: SocketAddr) -> Self {
        Self { reconnects: false, ..Self::reconnecting(endpoint) }
    }

    pub async fn run(mut self, until: Instant) -> Self {
        let mut connection = Connection::open(self.endpoint).await;
        while Instant::now() < until {
            sleep(INTERVAL).await;
            if self.reconnects {
                connection = Connection::open(self.endpoint).await;
            }
            let scrape = Scrape::take(&connection).await;
            for (name, now) in scrape.0.into_iter().filter(|series| is_counter(&series.0)) {
                let before = self.last.0.insert(name.clone(), now).unwrap_or(0.0);
                assert!(now >= before, "{name} fell from {before} to {now}");
            }
            self.scrapes += 1;
        }
        self
    }
}

fn is_counter(series: &str) -> bool {
    let name = series.split('{').next().unwrap_or_default();
    ["_total", "_bucket", "_count", "_sum"].iter().any(|suffix| name.ends_with(suffix))
}
