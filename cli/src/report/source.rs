//! Reads a report from an endpoint, a file or standard input.

use std::error::Error;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use hyper::Uri;
use loopwatch::internal::{Plain, is_off, variable};
use loopwatch::record::{Report, SiteSummary};

use crate::client;

/// This is far more than an endpoint serves. It stops a wrong file from filling the memory.
const MAX_BYTES: u64 = 256 << 20;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Returns the report. For an endpoint, it also returns each site's totals since the process started.
pub fn read(source: &str) -> Result<(Report, Vec<SiteSummary>)> {
    let (shown, read) = match as_url(source.trim()) {
        // A URL may hold a password, which an error must not repeat.
        Some(url) => (url.rsplit('@').next().unwrap_or_default().to_owned(), fetch(&url)),
        None if source == "-" => ("standard input".to_owned(), saved(Ok(io::stdin()))),
        None => (source.to_owned(), saved(File::open(source))),
    };
    read.map_err(|error| format!("{shown}: {error}").into())
}

fn saved(file: io::Result<impl Read>) -> Result<(Report, Vec<SiteSummary>)> {
    let bytes = read_all(file?)?;
    // The decoder obeys a byte-order mark, so it also reads the UTF-16 that PowerShell's `>` writes.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    Ok((Report::parse(text.as_bytes())?, Vec::new()))
}

/// Returns the URL that `source` stands for, if any. `host:port` and `:port` count as endpoints
/// unless a file has that name.
fn as_url(source: &str) -> Option<String> {
    if source.contains("://") {
        return Some(source.to_owned());
    }
    let host = if source.starts_with(':') { "127.0.0.1" } else { "" };
    let url = format!("http://{host}{source}");
    (url.parse::<Uri>().ok()?.port().is_some() && !Path::new(source).exists()).then_some(url)
}

fn fetch(url: &str) -> Result<(Report, Vec<SiteSummary>)> {
    if !url.to_ascii_lowercase().starts_with("http://") {
        let advice = "for any other, pipe it in: curl URL/api/stalls | loopwatch report -";
        return Err(format!("only http:// is spoken here; {advice}").into());
    }
    // Users paste the address of a view of the page or of a route, so those parts are cut off.
    let path = url.split(['#', '?']).next().unwrap_or(url).trim_end_matches('/');
    let base = ["/api/stalls", "/api/sites", "/metrics", "/healthz"]
        .iter()
        .find_map(|it| path.strip_suffix(it));
    let base = base.unwrap_or(path);
    let report = Report::parse(&get(&format!("{base}/api/stalls"))?)?;
    let mut sites: serde_json::Value = serde_json::from_slice(&get(&format!("{base}/api/sites"))?)?;
    let sites = sites.get_mut("sites").ok_or("/api/sites has no list of sites")?.take();
    Ok((report, serde_json::from_value(sites)?))
}

fn get(url: &str) -> Result<Vec<u8>> {
    let mut request = client::new().get(url);
    if let Some(token) = variable("token").filter(|token| !is_off(token)) {
        request = request.header("authorization", format!("Bearer {token}"));
    }
    let (head, body) = request.call()?.into_parts();
    let body = read_all(body.into_reader())?;
    if !head.status.is_success() {
        let reason = String::from_utf8_lossy(&body[..body.len().min(400)]);
        return Err(format!("{}: {}", head.status, Plain(reason.trim())).into());
    }
    Ok(body)
}

fn read_all(reader: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if reader.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(format!("over {} MiB, which no report is", MAX_BYTES >> 20).into());
    }
    Ok(bytes)
}
