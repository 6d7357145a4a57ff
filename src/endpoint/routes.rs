//! What each path answers. None of them changes anything.

use std::str::FromStr;
use std::time::Duration;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::{Method, Request, Response, StatusCode, Uri, header};
use prometheus::TextEncoder;

use super::access::{Access, Refusal};
use super::page;
use super::registries::Registries;
use super::reply::{BINARY, Body, JSON, Reply, TEXT, gzip};
use super::single_flight::SingleFlight;
use crate::export::profile::{self, Sample, folded, pprof};
use crate::export::{json, metrics};
use crate::metrics::Collector;
use crate::runtime::time::sleep;
use crate::sys::thread::Priority;
use crate::watch::WatchHandle;

/// The longest window that a profile's `?seconds=` may ask for.
pub const MAX_WINDOW: Duration = Duration::from_secs(300);
const EXPOSITION: &str = "text/plain; version=0.0.4; charset=utf-8";
/// Within this time of a thread dump, the same one is given again.
const DUMP_CACHE_TIME: Duration = Duration::from_secs(1);
const DUMP_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Routes {
    access: Access,
    watch: WatchHandle,
    collectors: &'static [Collector],
    registries: Registries,
    dump: SingleFlight<Bytes>,
}

impl Routes {
    pub fn new(access: Access, watch: WatchHandle, collectors: &'static [Collector]) -> Self {
        let dump = SingleFlight::new("dump", Priority::Background, DUMP_CACHE_TIME, DUMP_TIMEOUT);
        Self { access, watch, collectors, registries: Registries::new(), dump }
    }

    pub async fn respond(&self, request: Request<Incoming>) -> Response<Body> {
        let reply = match self.access.check(&request) {
            Err(refusal @ Refusal::TokenNeeded) => {
                Reply::message(StatusCode::UNAUTHORIZED, refusal.explanation())
                    .header(header::WWW_AUTHENTICATE, r#"Basic realm="loopwatch", charset="UTF-8""#)
                    .header(header::WWW_AUTHENTICATE, r#"Bearer realm="loopwatch""#)
            }
            Err(refusal) => Reply::message(StatusCode::FORBIDDEN, refusal.explanation()),
            Ok(()) if matches!(*request.method(), Method::GET | Method::HEAD) => {
                if request.uri().path() == "/api/stalls" {
                    let pieces = json::report(self.watch.report());
                    return Reply::json_in_pieces(pieces, request.headers()).await;
                }
                self.get(request.uri()).await.unwrap_or_else(|error| *error)
            }
            Ok(()) => Reply::message(StatusCode::METHOD_NOT_ALLOWED, "This endpoint is read-only.")
                .header(header::ALLOW, "GET, HEAD"),
        };
        reply.encode(request.headers())
    }

    async fn get(&self, uri: &Uri) -> Result<Reply, Box<Reply>> {
        let watch = &self.watch;
        Ok(match uri.path() {
            "/metrics" => self.scrape().await,
            "/healthz" => self.health(),
            "/api/sites" => Reply::json(&json::sites(watch)),
            "/api/threads" => self.threads().await,
            "/api/pools" => Reply::json(&crate::pool::overview()),
            "/api/overview" => Reply::json(&json::overview(watch)),
            "/api/profile" => {
                let mut samples = self.profile(Duration::ZERO).await;
                if let Some(site) = parameter(uri, "site") {
                    samples.retain(|(key, _)| key.site.as_ref() == Some(&site));
                }
                Reply::json(&profile::json::encode(&samples))
            }
            "/debug/pprof/stalls" => {
                let window = window(uri)?;
                Reply::new(BINARY, gzip(&pprof::encode(&self.profile(window).await, window)))
                    .header(header::CONTENT_DISPOSITION, r#"attachment; filename="stalls.pb.gz""#)
            }
            "/debug/folded/stalls" => {
                Reply::new(TEXT, folded::encode(&self.profile(window(uri)?).await))
            }
            path if path.starts_with("/api/stalls/") => self.stall(&path["/api/stalls/".len()..]),
            path => page::file(path).unwrap_or_else(|| {
                Reply::message(
                    StatusCode::NOT_FOUND,
                    "No such route. Try /, /metrics or /api/stalls.",
                )
            }),
        })
    }

    async fn scrape(&self) -> Reply {
        let mut families = metrics::gather(&self.watch, self.collectors);
        self.registries.add_to(&mut families).await;
        match TextEncoder::new().encode_to_string(&families) {
            Ok(text) => Reply::new(EXPOSITION, text),
            Err(error) => Reply::message(StatusCode::INTERNAL_SERVER_ERROR, error),
        }
    }

    /// Returns the time lost in the `window` that starts now, or in the whole run if that is zero.
    async fn profile(&self, window: Duration) -> Vec<Sample> {
        if window.is_zero() {
            return profile::since([], self.watch.profile());
        }
        let before = self.watch.profile();
        sleep(window).await;
        profile::since(before, self.watch.profile())
    }

    fn health(&self) -> Reply {
        let hung = self.watch.hung_loops();
        if hung.is_empty() {
            return Reply::message(StatusCode::OK, "ok");
        }
        let lines =
            hung.iter().map(|(number, age)| format!("loop {number} has hung for {age:.1?}"));
        Reply::message(StatusCode::SERVICE_UNAVAILABLE, lines.collect::<Vec<_>>().join("\n"))
    }

    fn stall(&self, id: &str) -> Reply {
        let (report, id) = (self.watch.report(), id.parse().ok());
        match report.stalls.iter().chain(&report.slow_jobs).find(|stall| Some(stall.id) == id) {
            Some(stall) => Reply::json(stall),
            None => {
                Reply::message(StatusCode::NOT_FOUND, "No such stall. Only the newest are kept.")
            }
        }
    }

    async fn threads(&self) -> Reply {
        let watch = self.watch.clone();
        let dump = self.dump.run(move || json::threads(&watch).to_string().into());
        match dump.await {
            Ok(body) => Reply::new(JSON, body),
            Err(why) => {
                Reply::message(StatusCode::SERVICE_UNAVAILABLE, format!("No thread dump: {why}."))
            }
        }
    }
}

fn parameter(uri: &Uri, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(uri.query()?.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

/// Parses `?seconds=`, the window of a profile. It is zero if the parameter is absent.
fn window(uri: &Uri) -> Result<Duration, Box<Reply>> {
    let Some(text) = parameter(uri, "seconds") else { return Ok(Duration::ZERO) };
    let window = f64::from_str(&text).ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    window.filter(|&window| !window.is_zero() && window <= MAX_WINDOW).ok_or_else(|| {
        let most = MAX_WINDOW.as_secs();
        let text = format!("`seconds` must be a number above 0, and at most {most}.");
        Box::new(Reply::message(StatusCode::BAD_REQUEST, text))
    })
}
