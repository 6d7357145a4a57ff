//! The limits that a whole process shares, each tried at its bound and well past it. Those of
//! channels, HTTP and the endpoint are with their other tests.

mod analyst;
mod queues;
mod readers;
#[path = "../runtime/support.rs"]
mod support;
mod watch;
