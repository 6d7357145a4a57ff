//! Getting a report from an endpoint, a file or standard input.

use std::error::Error;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use hyper::Uri;
use loopwatch::Plain;
use loopwatch::record::{Report, SiteSummary};

use crate::client;

/// Far above what an endpoint serves, so that a wrong file is refused before it fills the memory.
const MOST_BYTES: u64 = 256 << 20;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The report, and from an endpoint also its totals by site since the process started.
pub fn read(source: &str) -> Result<(Report, Vec<SiteSummary>)> {
    let saved = |reader: &mut dyn Read| Ok((Report::parse(&read_all(reader)?)?, Vec::new()));
    if source == "-" {
        return saved(&mut io::stdin())
            .map_err(|error: Box<dyn Error>| format!("standard input: {error}").into());
    }
    // A URL may hold a password, which an error must not repeat.
    let (shown, read) = match as_url(source.trim()) {
        Some(url) => (url.rsplit('@').next().unwrap_or_default().to_owned(), fetch(&url)),
        None => {
            let file = File::open(source).map_err(Into::into);
            (source.to_owned(), file.and_then(|mut file| saved(&mut file)))
        }
    };
    read.map_err(|error| format!("{shown}: {error}").into())
}

/// `host:port` is taken for an endpoint too, unless a file has that name.
fn as_url(source: &str) -> Option<String> {
    if source.contains("://") {
        return Some(source.to_owned());
    }
    let authority = source.split('/').next()?.parse::<Uri>().ok()?;
    (authority.port().is_some() && !Path::new(source).exists()).then(|| format!("http://{source}"))
}

fn fetch(url: &str) -> Result<(Report, Vec<SiteSummary>)> {
    if !url.to_ascii_lowercase().starts_with("http://") {
        let advice = "for any other, pipe it in: curl URL/api/stalls | loopwatch report -";
        return Err(format!("only http:// is spoken here; {advice}").into());
    }
    // The address of any view of the page, or of the stalls themselves, stands for the endpoint.
    let path = url.split(['#', '?']).next().unwrap_or(url).trim_end_matches('/');
    let base = ["/api/stalls", "/metrics"].iter().find_map(|it| path.strip_suffix(it));
    let base = base.unwrap_or(path);
    let report = Report::parse(&get(&format!("{base}/api/stalls"))?)?;
    let mut sites: serde_json::Value = serde_json::from_slice(&get(&format!("{base}/api/sites"))?)?;
    let sites = sites.get_mut("sites").ok_or("/api/sites has no list of sites")?.take();
    Ok((report, serde_json::from_value(sites)?))
}

fn get(url: &str) -> Result<Vec<u8>> {
    let mut request = client::new().get(url);
    let token = std::env::var("LOOPWATCH_TOKEN").unwrap_or_default();
    // As the service reads the same variable.
    let token = token.trim().trim_matches(['"', '\'']).trim();
    if !token.is_empty() {
        request = request.header("authorization", format!("Bearer {token}"));
    }
    let (head, body) = request.call()?.into_parts();
    let body = read_all(&mut body.into_reader())?;
    if !head.status.is_success() {
        let reason = String::from_utf8_lossy(&body[..body.len().min(400)]);
        return Err(format!("{}: {}", head.status, Plain(reason.trim())).into());
    }
    Ok(body)
}

fn read_all(reader: &mut dyn Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if reader.take(MOST_BYTES + 1).read_to_end(&mut bytes)? as u64 > MOST_BYTES {
        return Err(format!("over {} MiB, which no report is", MOST_BYTES >> 20).into());
    }
    Ok(bytes)
}
