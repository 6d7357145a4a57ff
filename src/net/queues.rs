//! The process's listeners, for reading their accept queues without involving a loop.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Once, Weak};

use parking_lot::Mutex;
use socket2::Socket;

use crate::runtime::stats;
use crate::sys::socket::{AcceptQueue, accept_queue};

static PUBLISHED: Mutex<Vec<Weak<ListenSocket>>> = Mutex::new(Vec::new());

#[derive(Debug)]
pub struct ListenSocket {
    pub socket: Socket,
    published: Once,
}

impl ListenSocket {
    pub fn new(socket: Socket) -> Arc<Self> {
        Arc::new(Self { socket, published: Once::new() })
    }

    /// Lists the listener in the metrics, if the calling loop is watched.
    pub fn publish(self: &Arc<Self>) {
        self.published.call_once(|| {
            if stats::is_counted() {
                let mut all = PUBLISHED.lock();
                if all.len() == all.capacity() {
                    all.retain(|listener| listener.strong_count() > 0);
                }
                all.push(Arc::downgrade(self));
            }
        });
    }
}

impl AsFd for ListenSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The queue of each TCP address that is being accepted on. Listeners that share one are summed.
pub fn accept_queues() -> BTreeMap<SocketAddr, AcceptQueue> {
    let listeners = PUBLISHED.lock().clone();
    let mut queues = BTreeMap::<_, AcceptQueue>::new();
    for listener in listeners.iter().filter_map(Weak::upgrade) {
        let address = listener.socket.local_addr().ok().and_then(|address| address.as_socket());
        if let (Some(address), Ok(queue)) = (address, accept_queue(listener.as_fd())) {
            let sum = queues.entry(address).or_default();
            *sum = sum.plus(queue);
        }
    }
    queues
}
