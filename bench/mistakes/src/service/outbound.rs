//! Calls to other services and programs.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::process::Command;
use std::time::Duration;

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::Result;

pub async fn exchange_rate(server: SocketAddr) -> Result<f64> {
    let agent = ureq::Agent::new_with_config(ureq::Agent::config_builder().proxy(None).build());
    let mut response = agent.get(format!("http://{server}/rate")).call()?;
    Ok(response.body_mut().read_to_string()?.parse()?)
}

pub async fn check_stock(server: SocketAddr) -> Result<bool> {
    let reply = ask(server, "STOCK 17")?;
    Ok(reply.contains("OK"))
}

fn ask(server: SocketAddr, question: &str) -> Result<String> {
    let mut stream = TcpStream::connect(server)?;
    stream.write_all(format!("{question}\r\n\r\n").as_bytes())?;
    let mut reply = String::new();
    BufReader::new(stream).read_line(&mut reply)?;
    Ok(reply)
}

pub async fn resolve_webhooks(hosts: Vec<&'static str>) -> Result<Vec<SocketAddr>> {
    let mut addresses = Vec::new();
    for host in hosts {
        addresses.extend((host, 443).to_socket_addrs()?);
    }
    Ok(addresses)
}

pub async fn connect_to_bank(bundle: std::sync::Arc<[u8]>) -> Result<RootCertStore> {
    let roots = trusted_roots(&bundle);
    if roots.is_empty() { Err("no certificate is trusted".into()) } else { Ok(roots) }
}

fn trusted_roots(bundle: &[u8]) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    let certificates = CertificateDer::pem_slice_iter(bundle).flatten();
    roots.add_parsable_certificates(certificates);
    roots
}

pub async fn convert(program: &str, argument: String) -> Result<Vec<u8>> {
    let output = Command::new(program).arg(argument).output()?;
    if output.status.success() { Ok(output.stdout) } else { Err("the converter failed".into()) }
}

pub async fn charge(backoff: Duration) -> Result<u32> {
    with_retries(backoff, |attempt| attempt == 2).ok_or("the card was declined".into())
}

fn with_retries(backoff: Duration, succeeds: impl Fn(u32) -> bool) -> Option<u32> {
    for attempt in 0..5 {
        if succeeds(attempt) {
            return Some(attempt);
        }
        std::thread::sleep(backoff * (attempt + 1));
    }
    None
}
