//! The watch's settings, as the builder collects them and as they stand once checked.

use std::path::PathBuf;
use std::time::Duration;

use super::callbacks::Callbacks;
#[cfg(feature = "endpoint")]
use super::endpoint::{EndpointOptions, EndpointSettings};
use super::setting::{any, checked};
use super::{Error, parse, variables};
use crate::heartbeat::MIN_THRESHOLD;
use crate::watch::WORKSPACE;

const DEFAULT_THRESHOLD: Duration = Duration::from_millis(10);
const DEFAULT_HANG: Duration = Duration::from_secs(5);

/// The settings that were given to the builder, before the environment overrides them.
#[derive(Clone, Debug, Default)]
pub struct WatchOptions {
    pub watch: Option<bool>,
    pub threshold: Option<Duration>,
    #[cfg(feature = "endpoint")]
    pub endpoint: EndpointOptions,
    pub systemd_watchdog: Option<bool>,
    pub hang_after: Option<Duration>,
    pub abort_after: Option<Duration>,
    pub log: Option<bool>,
    pub perf: Option<bool>,
    pub own_code: Option<Vec<String>>,
    pub debug_file: Option<PathBuf>,
    pub callbacks: Callbacks,
}

/// The settings once they are overridden and checked, with defaults filled in.
pub struct Settings {
    pub watch: bool,
    pub threshold: Duration,
    #[cfg(feature = "endpoint")]
    pub endpoint: EndpointSettings,
    pub systemd_watchdog: bool,
    pub hang_after: Duration,
    pub abort_after: Option<Duration>,
    pub log: bool,
    pub perf: Option<bool>,
    pub own_code: Option<Vec<String>>,
    pub debug_file: Option<PathBuf>,
    pub callbacks: Callbacks,
}

fn check_minimum(duration: &Duration) -> Result<(), String> {
    if *duration < MIN_THRESHOLD { Err(format!("the least is {MIN_THRESHOLD:?}")) } else { Ok(()) }
}

pub fn check_new_threshold(threshold: Duration) -> Result<(), Error> {
    check_minimum(&threshold)
        .map_err(|why| Error::invalid(format_args!("set_threshold({threshold:?})"), why))
}

impl Settings {
    /// Whether anything is left to start. The endpoint and the systemd notifier run even with the
    /// watch off, since whatever probes the service would restart it if they went silent.
    pub fn need_watchdog(&self) -> bool {
        #[cfg(feature = "endpoint")]
        if self.endpoint.listen.is_some() {
            return true;
        }
        self.watch || self.systemd_watchdog
    }
}

impl WatchOptions {
    pub fn resolve(self) -> Result<Settings, Error> {
        variables::check()?;
        let switch = |method, given| checked(method, given, parse::switch, any);
        let threshold = checked("threshold", self.threshold, parse::duration, check_minimum)?
            .unwrap_or(DEFAULT_THRESHOLD);
        let hang_after = checked("hang_after", self.hang_after, parse::limit, check_minimum)?;
        Ok(Settings {
            watch: switch("watch", self.watch)?.unwrap_or(true),
            threshold,
            #[cfg(feature = "endpoint")]
            endpoint: self.endpoint.resolve()?,
            systemd_watchdog: switch("systemd_watchdog", self.systemd_watchdog)?.unwrap_or(false),
            hang_after: hang_after.unwrap_or(DEFAULT_HANG),
            abort_after: abort_after(self.abort_after, threshold)?,
            log: switch("log", self.log)?.unwrap_or(true),
            perf: perf(self.perf)?,
            own_code: own_code(self.own_code)?,
            debug_file: debug_file(self.debug_file)?,
            callbacks: self.callbacks,
        })
    }
}

fn abort_after(given: Option<Duration>, threshold: Duration) -> Result<Option<Duration>, Error> {
    let is_a_stall = |&limit: &Duration| match limit < threshold {
        true => Err(format!("it is less than the threshold, {threshold:?}")),
        false => Ok(()),
    };
    Ok(checked("abort_after", given, parse::limit, is_a_stall)?
        .filter(|&limit| limit < Duration::MAX))
}

pub fn perf(given: Option<bool>) -> Result<Option<bool>, Error> {
    checked("perf", given, parse::switch, any)
}

/// The path is made absolute, since the file is first opened later and the directory may change.
pub fn debug_file(given: Option<PathBuf>) -> Result<Option<PathBuf>, Error> {
    let parse = |text: &str| Ok(if parse::is_off(text) { PathBuf::new() } else { text.into() });
    let path = checked("debug_file", given, parse, any)?.filter(|it| !it.as_os_str().is_empty());
    Ok(path.map(|path| std::path::absolute(&path).unwrap_or(path)))
}

pub fn own_code(given: Option<Vec<String>>) -> Result<Option<Vec<String>>, Error> {
    let from_the_root = |item: &String| match item.trim_start_matches("./") {
        "" => WORKSPACE.to_owned(),
        item if parse::is_off(item) => WORKSPACE.to_owned(),
        item => item.to_owned(),
    };
    let items = checked("own_code", given, parse::list, any)?;
    Ok(items.map(|items| items.iter().map(from_the_root).collect()))
}
