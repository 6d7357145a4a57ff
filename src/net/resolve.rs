//! Host names, looked up off the loop.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6, ToSocketAddrs};

use parking_lot::Mutex;

use crate::pool::{Pool, keep_for_the_runtimes};

const POOL: &str = "resolver";
const THREADS: usize = 64;

/// Where to connect: an address, a `"host:port"` string, or a host and a port.
#[derive(Clone, Debug)]
pub struct Target(TargetKind);

#[derive(Clone, Debug)]
enum TargetKind {
    Known(Vec<SocketAddr>),
    Named(String, u16),
    /// Text that is not a host and a port.
    Malformed(String),
}

/// Returns the addresses of `target`, best first. The list is never empty.
///
/// A name goes to the system's resolver, so that `/etc/hosts` and `nsswitch.conf` apply, on the
/// worker pool named `resolver`. An address is given back at once.
///
/// ```
/// # loopwatch::Runtime::new()?.block_on(async {
/// let addresses = loopwatch::net::lookup_host("localhost:5432").await?;
/// assert!(addresses[0].ip().is_loopback());
/// # std::io::Result::Ok(())
/// # })?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn lookup_host(
    target: impl Into<Target>,
) -> impl Future<Output = io::Result<Vec<SocketAddr>>> + Send + 'static {
    target.into().addresses()
}

impl Target {
    async fn addresses(self) -> io::Result<Vec<SocketAddr>> {
        let invalid = |message| io::Error::new(io::ErrorKind::InvalidInput, message);
        let addresses = match self.0 {
            TargetKind::Known(addresses) => addresses,
            TargetKind::Named(host, port) => ask_the_system(host, port).await?,
            TargetKind::Malformed(text) => {
                return Err(invalid(format!("{text:?} is not of the form host:port")));
            }
        };
        if addresses.is_empty() {
            return Err(invalid("there is no address to connect to".into()));
        }
        Ok(addresses)
    }
}

async fn ask_the_system(host: String, port: u16) -> io::Result<Vec<SocketAddr>> {
    let look_up = move || match (host.as_str(), port).to_socket_addrs() {
        Ok(addresses) => Ok(addresses.collect()),
        Err(error) => Err(io::Error::new(error.kind(), format!("resolving {host:?}: {error}"))),
    };
    // A lookup that nobody waits for any more must not hold up the others.
    resolver()?.spawn_named("(resolve)", look_up).cancel_on_drop().await?
}

/// Returns the resolver's own pool. It is separate so that a flood of jobs cannot delay lookups,
/// nor a dead name server other jobs. The application may have created it already, with settings of
/// its own.
fn resolver() -> io::Result<Pool> {
    static CREATING: Mutex<()> = Mutex::new(());
    let _lock = CREATING.lock();
    let pool =
        Pool::named(POOL).map_or_else(|| Pool::builder(POOL).threads(THREADS).build(), Ok)?;
    keep_for_the_runtimes(pool.clone());
    Ok(pool)
}

impl From<(&str, u16)> for Target {
    fn from((host, port): (&str, u16)) -> Self {
        let bare = host.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(host);
        match bare.parse::<IpAddr>() {
            Ok(ip) => (ip, port).into(),
            Err(_) => Self(TargetKind::Named(bare.to_owned(), port)),
        }
    }
}

impl From<&str> for Target {
    fn from(text: &str) -> Self {
        let text = text.trim();
        let is_host = |host: &str| {
            !host.is_empty() && !host.contains('/') && (host.ends_with(']') || !host.contains(':'))
        };
        match text.rsplit_once(':').map(|(host, port)| (host, port.parse::<u16>())) {
            Some((host, Ok(port))) if is_host(host) => (host, port).into(),
            _ => Self(TargetKind::Malformed(text.to_owned())),
        }
    }
}

impl From<String> for Target {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<&String> for Target {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<(String, u16)> for Target {
    fn from((host, port): (String, u16)) -> Self {
        (host.as_str(), port).into()
    }
}

/// Addresses to try, in this order.
impl From<Vec<SocketAddr>> for Target {
    fn from(addresses: Vec<SocketAddr>) -> Self {
        Self(TargetKind::Known(addresses))
    }
}

macro_rules! from_address {
    ($($type:ty),*) => {$(
        impl From<$type> for Target {
            fn from(address: $type) -> Self {
                vec![SocketAddr::from(address)].into()
            }
        }
    )*};
}

from_address!(SocketAddr, SocketAddrV4, SocketAddrV6);
from_address!((IpAddr, u16), (Ipv4Addr, u16), (Ipv6Addr, u16));
