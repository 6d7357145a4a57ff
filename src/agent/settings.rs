//! The watch's settings, as the builder collects them and as they stand once checked.

use std::sync::Arc;
use std::time::Duration;

use prometheus::Registry;

use super::Error;
use super::callbacks::Callbacks;
use super::setting::{self, Setting, any, checked};
use crate::export::Token;
use crate::heartbeat::LEAST_THRESHOLD;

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
    pub listen: Option<Setting<String>>,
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
    if *duration < LEAST_THRESHOLD {
        Err(format!("the least is {LEAST_THRESHOLD:?}"))
    } else {
        Ok(())
    }
}

impl Given {
    pub fn resolve(self) -> Result<Settings, Error> {
        let duration =
            |method, given| checked(method, given, setting::duration, at_least_the_least);
        let on_unless = |method, given| {
            checked(method, given, setting::switch, any).map(|on| on.unwrap_or(true))
        };
        let abort_after = setting::read("abort_after", self.abort_after, |text| {
            if setting::switch(text) == Ok(false) {
                Ok(Duration::MAX)
            } else {
                setting::duration(text)
            }
        })?;
        let threshold = duration("threshold", self.threshold)?.unwrap_or(DEFAULT_THRESHOLD);
        if let Some(limit) = abort_after.as_ref().filter(|limit| limit.value < threshold) {
            return Err(Error::invalid(
                &limit.origin,
                format!("it is less than the threshold, {threshold:?}"),
            ));
        }
        let listen = setting::read("listen", self.listen, setting::text)?;
        // Its origin holds the secret, so an error must not name that.
        let token = setting::read("token", self.token, setting::text)?.map(|it| it.value.parse());
        let token =
            token.transpose().map_err(|why| Error::invalid("token() or LOOPWATCH_TOKEN", why))?;
        let systemd_watchdog =
            checked("systemd_watchdog", self.systemd_watchdog, setting::switch, any)?;
        Ok(Settings {
            watch: on_unless("watch", self.watch)?,
            threshold,
            listen: listen.filter(|address| !address.value.eq_ignore_ascii_case("off")),
            token,
            registries: self.registries,
            systemd_watchdog: systemd_watchdog.unwrap_or(false),
            hang_after: duration("hang_after", self.hang_after)?.unwrap_or(DEFAULT_HANG),
            abort_after: abort_after
                .map(|limit| limit.value)
                .filter(|&limit| limit < Duration::MAX),
            log: on_unless("log", self.log)?,
            perf: checked("perf", self.perf, setting::switch, any)?,
            own_code: checked("own_code", self.own_code, setting::list, any)?,
            callbacks: self.callbacks,
        })
    }
}
