//! The endpoint's access rules. Stacks, paths and peers are private.
//!
//! The address that we bound decides who is trusted. The peer's address never does, since a sidecar
//! proxy connects from loopback.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use base64::Engine;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Request};
use subtle::ConstantTimeEq;

/// The secret that opens the private routes.
#[derive(Clone)]
pub struct Token(String);

impl FromStr for Token {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.is_empty() || text.contains(char::is_control) {
            return Err("a token is one line of text, and not an empty one");
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

impl PartialEq for Token {
    fn eq(&self, other: &Self) -> bool {
        self.is(other.0.as_bytes())
    }
}

impl Token {
    fn is(&self, offered: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(offered).into()
    }

    /// Whether the request has the token: as a bearer token, or as the password of any user, which
    /// is how a browser can send it.
    fn is_offered_in(&self, headers: &HeaderMap) -> bool {
        let Some(value) = headers.get(AUTHORIZATION) else { return false };
        let Some((scheme, offered)) = split_once(value.as_bytes(), b' ') else { return false };
        let offered = offered.trim_ascii();
        if scheme.eq_ignore_ascii_case(b"basic") {
            let pair = base64::prelude::BASE64_STANDARD.decode(offered).unwrap_or_default();
            return split_once(&pair, b':').is_some_and(|(_, password)| self.is(password));
        }
        scheme.eq_ignore_ascii_case(b"bearer") && self.is(offered)
    }
}

fn split_once(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    memchr::memchr(separator, bytes).map(|index| (&bytes[..index], &bytes[index + 1..]))
}

/// Why a request is not answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The `Host` is not loopback. Another site may have pointed its name at loopback (DNS
    /// rebinding).
    ForeignHost,
    /// The route is private, and there is no token that would open it.
    NoTokenSet,
    /// The route is private, and the request lacks the token.
    TokenNeeded,
}

impl Refusal {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::ForeignHost => {
                "This endpoint is on a loopback address, so it answers only requests for localhost \
                 or a loopback address. Send LOOPWATCH_TOKEN, or have your proxy send `Host: localhost`. \
                 Such a proxy is served everything, so it must ask for a password of its own."
            }
            Self::NoTokenSet => {
                "Stacks and paths are private, so off loopback only /metrics and /healthz are open. \
                 To enable the rest, start the service with LOOPWATCH_TOKEN set to a secret."
            }
            Self::TokenNeeded => {
                "This needs the service's LOOPWATCH_TOKEN. Send `Authorization: Bearer TOKEN`, or \
                 give it as the password with any user name."
            }
        }
    }
}

/// The rules of one endpoint.
#[derive(Debug)]
pub struct Access {
    on_loopback: bool,
    token: Option<Token>,
}

impl Access {
    pub fn new(bound: IpAddr, token: Option<Token>) -> Self {
        Self { on_loopback: bound.to_canonical().is_loopback(), token }
    }

    pub fn check<B>(&self, request: &Request<B>) -> Result<(), Refusal> {
        if self.token.as_ref().is_some_and(|token| token.is_offered_in(request.headers())) {
            Ok(())
        } else if self.on_loopback {
            is_for_loopback(request).then_some(()).ok_or(Refusal::ForeignHost)
        } else if matches!(request.uri().path(), "/metrics" | "/healthz") {
            Ok(())
        } else {
            Err(if self.token.is_some() { Refusal::TokenNeeded } else { Refusal::NoTokenSet })
        }
    }
}

/// A request with no `Host` passes: a browser always sends one, and a simple health check may not.
fn is_for_loopback<B>(request: &Request<B>) -> bool {
    request.headers().get_all(HOST).iter().all(|value| {
        let Ok(authority) = Authority::try_from(value.as_bytes()) else { return false };
        let host = authority.host().trim_matches(['[', ']']);
        match host.parse::<IpAddr>() {
            Ok(address) => address.to_canonical().is_loopback(),
            Err(_) => host.strip_suffix('.').unwrap_or(host).eq_ignore_ascii_case("localhost"),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(bound: &str, token: Option<&str>, path: &str, header: [&str; 2]) -> Option<Refusal> {
        let access = Access::new(bound.parse().unwrap(), token.map(|it| it.parse().unwrap()));
        access.check(&Request::get(path).header(header[0], header[1]).body(()).unwrap()).err()
    }

    #[test]
    fn loopback_is_known_however_it_is_spelled() {
        for bound in ["127.0.0.1", "127.8.0.1", "::1", "::ffff:127.0.0.1"] {
            for host in ["localhost", "LocalHost.:7117", "127.0.0.2:80", "[::1]:7117"] {
                assert_eq!(check(bound, None, "/", ["host", host]), None, "{bound} {host}");
            }
            for host in ["localhost.example", "127.0.0.1.example:80", "0.0.0.0", "a b", ""] {
                let refusal = check(bound, None, "/metrics", ["host", host]);
                assert_eq!(refusal, Some(Refusal::ForeignHost), "{bound} {host}");
            }
        }
    }

    #[test]
    fn only_the_whole_token_opens_a_private_route() {
        let offer = |value| check("::", Some("se:cret"), "/", ["authorization", value]);
        // The last is "me:se:cret".
        for right in ["Bearer se:cret", "bearer  se:cret", "Basic bWU6c2U6Y3JldA=="] {
            assert_eq!(offer(right), None, "{right}");
        }
        for wrong in ["Bearer se:cre", "Bearer se:crets", "Bearer ", "se:cret", "Basic se:cret"] {
            assert_eq!(offer(wrong), Some(Refusal::TokenNeeded), "{wrong}");
        }
    }

    #[test]
    fn a_token_is_never_blank_and_never_printed() {
        assert!("".parse::<Token>().is_err());
        assert!(!format!("{:?}", "hunter2".parse::<Token>()).contains("hunter2"));
    }
}
