//! Runs the endpoint on an unwatched loop of its own, so that it answers while every other loop
//! hangs.

use std::io;
use std::net::SocketAddr;
use std::thread::JoinHandle;
use std::time::Duration;

use super::access::{Access, Token};
use super::connections;
use super::routes::Routes;
use crate::metrics::Collector;
use crate::net::{Shutdown, TcpListener};
use crate::runtime::{self, Group};
use crate::sys::thread::{self, Priority};
use crate::watch::WatchHandle;

/// A listening endpoint. Dropping it closes the port.
pub struct Endpoint {
    address: SocketAddr,
    token: Option<Token>,
    stop: Shutdown,
    thread: Option<JoinHandle<()>>,
}

impl Endpoint {
    pub fn start(
        address: SocketAddr,
        token: Option<Token>,
        watch: WatchHandle,
        collectors: &'static [Collector],
    ) -> io::Result<Self> {
        let (listener, group) = (TcpListener::bind(address)?, Group::start(1, None, ())?);
        let (address, stop) = (listener.local_addr()?, Shutdown::new());
        let (access, stopped) = (Access::new(address.ip(), token.clone()), stop.clone());
        let thread = thread::spawn("endpoint", Priority::Interactive, move || {
            group.block_on(async {
                runtime::spawn(connections::serve(
                    listener,
                    Routes::new(access, watch, collectors),
                ));
                stopped.begun().await;
            });
        })?;
        Ok(Self { address, token, stop, thread: Some(thread) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn has_token(&self, token: &Token) -> bool {
        self.token.as_ref() == Some(token)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.stop.begin(Duration::ZERO);
        self.thread.take().map(JoinHandle::join);
    }
}
