//! The watch's settings, as the builder collects them and as they stand once checked.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use prometheus::Registry;

use super::callbacks::Callbacks;
use super::setting::{self, Setting, any, checked};
use super::typed::{self, or_off, tidy};
use super::{Error, variables};
use crate::export::Token;
use crate::heartbeat::MIN_THRESHOLD;
use crate::watch::WORKSPACE;

const DEFAULT_THRESHOLD: Duration = Duration::from_millis(10);
const DEFAULT_HANG: Duration = Duration::from_secs(5);

/// What the builder was told.
#[derive(Clone, Debug, Default)]
pub struct Given {
    pub watch: Option<bool>,
    pub threshold: Option<Duration>,
    pub listen: Option<String>,
    pub token: Option<String>,
    pub registries: Vec<Arc<Registry>>,
    pub systemd_watchdog: Option<bool>,
    pub hang_after: Option<Duration>,
    pub abort_after: Option<Duration>,
    pub log: Option<bool>,
    pub perf: Option<bool>,
    pub own_code: Option<Vec<String>>,
    pub callbacks: Callbacks,
}

pub struct Settings {
    pub watch: bool,
    pub threshold: Duration,
    pub listen: Option<Setting<SocketAddr>>,
    pub token: Option<Token>,
    pub registries: Vec<Arc<Registry>>,
    pub systemd_watchdog: bool,
    pub hang_after: Duration,
    pub abort_after: Option<Duration>,
    pub log: bool,
    pub perf: Option<bool>,
    pub own_code: Option<Vec<String>>,
    pub callbacks: Callbacks,
}

pub fn at_least_the_least(duration: &Duration) -> Result<(), String> {
    if *duration < MIN_THRESHOLD { Err(format!("the least is {MIN_THRESHOLD:?}")) } else { Ok(()) }
}

impl Given {
    pub fn resolve(self) -> Result<Settings, Error> {
        variables::check()?;
        let switch = |method, given| checked(method, given, typed::switch, any);
        let threshold = checked("threshold", self.threshold, typed::duration, at_least_the_least)?
            .unwrap_or(DEFAULT_THRESHOLD);
        let hang_after = checked("hang_after", self.hang_after, typed::limit, at_least_the_least)?;
        Ok(Settings {
            watch: switch("watch", self.watch)?.unwrap_or(true),
            threshold,
            listen: listen(self.listen)?,
            token: token(self.token)?,
            registries: self.registries,
            systemd_watchdog: switch("systemd_watchdog", self.systemd_watchdog)?.unwrap_or(false),
            hang_after: hang_after.unwrap_or(DEFAULT_HANG),
            abort_after: abort_after(self.abort_after, threshold)?,
            log: switch("log", self.log)?.unwrap_or(true),
            perf: perf(self.perf)?,
            own_code: own_code(self.own_code)?,
            callbacks: self.callbacks,
        })
    }
}

fn listen(given: Option<String>) -> Result<Option<Setting<SocketAddr>>, Error> {
    let found = setting::read("listen", given, |text| Ok(text.to_owned()))?;
    let Some(Setting { value, origin }) = found else { return Ok(None) };
    let address = or_off(typed::address)(tidy(&value)).map_err(|why| Error::invalid(&origin, why));
    Ok(address?.map(|value| Setting { value, origin }))
}

/// An error must not repeat the secret. `off` is no token, since anyone could guess it.
fn token(given: Option<String>) -> Result<Option<Token>, Error> {
    let text = setting::variable("token").or(given.map(|text| tidy(&text).to_owned()));
    let token = text.filter(|text| !typed::is_off(text)).map(|text| text.parse());
    token.transpose().map_err(|why| Error::invalid("token() or LOOPWATCH_TOKEN", why))
}

fn abort_after(given: Option<Duration>, threshold: Duration) -> Result<Option<Duration>, Error> {
    let is_a_stall = |&limit: &Duration| match limit < threshold {
        true => Err(format!("it is less than the threshold, {threshold:?}")),
        false => Ok(()),
    };
    Ok(checked("abort_after", given, typed::limit, is_a_stall)?
        .filter(|&limit| limit < Duration::MAX))
}

pub fn perf(given: Option<bool>) -> Result<Option<bool>, Error> {
    checked("perf", given, typed::switch, any)
}

pub fn own_code(given: Option<Vec<String>>) -> Result<Option<Vec<String>>, Error> {
    let from_the_root = |item: &String| match item.trim_start_matches("./") {
        "" => WORKSPACE.to_owned(),
        item if typed::is_off(item) => WORKSPACE.to_owned(),
        item => item.to_owned(),
    };
    let items = checked("own_code", given, typed::list, any)?;
    Ok(items.map(|items| items.iter().map(from_the_root).collect()))
}
