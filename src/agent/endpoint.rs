//! The endpoint's settings, and the sharing of one endpoint among the watches that ask for it.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use prometheus::Registry;

use super::collector::COLLECTORS;
use super::parse::{self, or_off, tidy};
use super::setting::{self, Setting};
use super::{Error, Watch};
use crate::endpoint::{Endpoint, Token, serve_registry};
use crate::watch::WatchHandle;

/// The process's endpoints, each with the address that was asked for, whose port may be 0.
static OPEN: Mutex<Vec<(SocketAddr, Weak<Endpoint>)>> = Mutex::new(Vec::new());

/// The endpoint's settings as the builder collects them, before the environment overrides them.
#[derive(Clone, Debug, Default)]
pub struct EndpointOptions {
    pub listen: Option<String>,
    pub token: Option<String>,
    pub registries: Vec<Arc<Registry>>,
}

/// The endpoint's settings once they are overridden and checked.
pub struct EndpointSettings {
    pub listen: Option<Setting<SocketAddr>>,
    token: Option<Token>,
    registries: Vec<Arc<Registry>>,
}

/// Keeps open the endpoint that one watch asked for, if any, and keeps its registries served.
#[derive(Default)]
pub struct EndpointGuard {
    endpoint: Option<Arc<Endpoint>>,
    _registries: Vec<Arc<Registry>>,
}

impl EndpointOptions {
    pub fn resolve(self) -> Result<EndpointSettings, Error> {
        let (listen, token) = (listen(self.listen)?, token(self.token)?);
        Ok(EndpointSettings { listen, token, registries: self.registries })
    }
}

impl EndpointSettings {
    pub fn start(self, watch: &WatchHandle) -> Result<EndpointGuard, Error> {
        self.registries.iter().for_each(serve_registry);
        let endpoint = self.listen.map(|address| find_or_open(&address, self.token, watch));
        Ok(EndpointGuard { endpoint: endpoint.transpose()?, _registries: self.registries })
    }
}

/// Opens an endpoint on `address`, unless another watch of this process has one there.
fn find_or_open(
    address: &Setting<SocketAddr>,
    token: Option<Token>,
    watch: &WatchHandle,
) -> Result<Arc<Endpoint>, Error> {
    let (wanted, mut open) = (address.value, OPEN.lock());
    open.retain(|(_, endpoint)| endpoint.strong_count() > 0);
    let found = open.iter().find_map(|(asked, endpoint)| {
        endpoint.upgrade().filter(|endpoint| *asked == wanted || endpoint.address() == wanted)
    });
    if let Some(endpoint) = found {
        if token.is_some_and(|token| !endpoint.has_token(&token)) {
            let why = "another runtime of this process serves it, and not with this token";
            return Err(Error::invalid(&address.origin, why));
        }
        return Ok(endpoint);
    }
    let endpoint = Endpoint::start(wanted, token, watch.clone(), COLLECTORS)
        .map(Arc::new)
        .map_err(|cause| Error::new(&address.origin, cause))?;
    open.push((wanted, Arc::downgrade(&endpoint)));
    Ok(endpoint)
}

impl Drop for EndpointGuard {
    fn drop(&mut self) {
        // The port closes under the lock, so that the next watch finds it either shared or free.
        let _open = OPEN.lock();
        self.endpoint = None;
    }
}

impl Watch {
    /// The address that the endpoint listens on, which tells the port that was picked for port 0.
    pub fn endpoint(&self) -> Option<SocketAddr> {
        let own = self.0.as_ref()?.endpoint.endpoint.as_ref().map(|it| it.address());
        own.or_else(|| OPEN.lock().iter().find_map(|(_, other)| Some(other.upgrade()?.address())))
    }
}

fn listen(given: Option<String>) -> Result<Option<Setting<SocketAddr>>, Error> {
    let found = setting::read("listen", given, |text| Ok(text.to_owned()))?;
    let Some(Setting { value, origin }) = found else { return Ok(None) };
    let parsed = or_off(address)(tidy(&value)).map_err(|why| Error::invalid(&origin, why));
    Ok(parsed?.map(|value| Setting { value, origin }))
}

/// Reads the token. An error must not repeat the secret. `off` means no token, since anyone could
/// guess it.
fn token(given: Option<String>) -> Result<Option<Token>, Error> {
    let text = setting::variable("token").or(given.map(|text| tidy(&text).to_owned()));
    let token = text.filter(|text| !parse::is_off(text)).map(|text| text.parse());
    token.transpose().map_err(|why| Error::invalid("token() or LOOPWATCH_TOKEN", why))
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
