//! The address that the endpoint is to listen on.

use std::net::{SocketAddr, ToSocketAddrs};

use super::Error;
use super::parse::{or_off, tidy};
use super::setting::{self, Setting};

pub fn listen(given: Option<String>) -> Result<Option<Setting<SocketAddr>>, Error> {
    let found = setting::read("listen", given, |text| Ok(text.to_owned()))?;
    let Some(Setting { value, origin }) = found else { return Ok(None) };
    let parsed = or_off(address)(tidy(&value)).map_err(|why| Error::invalid(&origin, why));
    Ok(parsed?.map(|value| Setting { value, origin }))
}

/// Parses an address to listen on, which may be a URL copied from a browser.
fn address(text: &str) -> Result<SocketAddr, String> {
    let text = text.to_lowercase();
    let text = text.strip_prefix("http://").unwrap_or(&text).trim_end_matches('/');
    // Programs differ on what a bare port means, and a wrong guess opens it to the network.
    if let Ok(port) = text.trim_start_matches(['*', ':']).parse::<u16>() {
        return Err(format!(
            "say where: 127.0.0.1:{port} for this host alone, or 0.0.0.0:{port} for every interface"
        ));
    }
    let bad = |why| format!("{why} (an address is written like 127.0.0.1:7117)");
    let found = text.to_socket_addrs().map_err(|error| bad(error.to_string()))?;
    // `localhost` may list ::1 first, on a host where IPv6 is off.
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| bad("the name has no address".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_be_a_url_and_may_not_be_a_bare_port() {
        for typed in ["127.0.0.1:7117", "LocalHost:7117", "HTTP://127.0.0.1:7117/"] {
            assert_eq!(address(typed), Ok(([127, 0, 0, 1], 7117).into()), "{typed}");
        }
        for bare in ["7117", ":7117", "*:7117", ":::7117"] {
            assert!(address(bare).unwrap_err().contains("or 0.0.0.0:7117 for every"), "{bare}");
        }
        assert!(address("127.0.0.1").unwrap_err().contains("written like 127.0.0.1:7117"));
    }
}
