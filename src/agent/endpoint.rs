//! The endpoint's settings, and the sharing of one endpoint among the watches that ask for it.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use prometheus::Registry;

use super::address::listen;
use super::parse::{self, tidy};
use super::process::COLLECTORS;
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

/// Reads the token. An error must not repeat the secret. `off` means no token, since anyone could
/// guess it.
fn token(given: Option<String>) -> Result<Option<Token>, Error> {
    let text = setting::variable("token").or(given.map(|text| tidy(&text).to_owned()));
    let token = text.filter(|text| !parse::is_off(text)).map(|text| text.parse());
    token.transpose().map_err(|why| Error::invalid("token() or LOOPWATCH_TOKEN", why))
}
