//! A pipeline's handler on a pool.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{self, TcpStream};
use std::sync::Arc;
use std::thread;

use loopwatch::Runtime;
use loopwatch::channel::{
    ContextHandle, EmbeddedChannel, Lines, Message, Pipeline, Result, ServerBootstrap, on_pool,
    on_read,
};
use loopwatch::net::{Shutdown, TcpListener};
use loopwatch::pool::{Pool, WhenFull};
use parking_lot::Mutex;

use crate::support::{Gate, TEST_TIMEOUT, pool, wait_until};

struct Server {
    address: net::SocketAddr,
    shutdown: Shutdown,
    _runtime: Runtime,
}

impl Server {
    /// Gives each line to `work`, on `pool`.
    fn start<W>(pool: &Pool, work: W) -> Self
    where
        W: FnMut(&ContextHandle, Message<'static>) -> Result + Clone + Send + Sync + 'static,
    {
        let pool = pool.clone();
        let bootstrap = ServerBootstrap::new(move |pipeline| {
            pipeline.add_last("lines", Lines::new())?;
            pipeline.add_last("work", on_pool(&pool, work.clone()))
        });
        let (listener, shutdown) = (TcpListener::bind("127.0.0.1:0").unwrap(), Shutdown::new());
        let address = listener.local_addr().unwrap();
        let runtime = Runtime::builder().loops(2).log(false).build().unwrap();
        runtime.handle().spawn(bootstrap.serve_until(listener, &shutdown));
        Self { address, shutdown, _runtime: runtime }
    }

    fn send(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    }
}

fn rest_of(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

/// Echoes, but waits at the gate for the line "wait" and panics at "panic".
fn echo(gate: &Gate) -> impl FnMut(&ContextHandle, Message<'static>) -> Result + Clone + use<> {
    let gate = gate.clone();
    move |ctx, line| {
        assert!(thread::current().name().unwrap().starts_with("pool-"));
        match line.text()? {
            "wait" => gate.job()(),
            "panic" => panic!("on purpose"),
            _ => {}
        }
        ctx.write(line);
        Ok(())
    }
}

#[test]
fn each_channel_keeps_its_order_and_its_state_and_is_answered_after_it_half_closes() {
    let mut seen = 0;
    let server = Server::start(&pool().threads(3).build().unwrap(), move |ctx, line| {
        seen += 1;
        ctx.write(format!("{seen}={}", line.text()?));
        Ok(())
    });
    let lines: String = (1..=300).map(|number| format!("{number}\n")).collect();
    let expected: String = (1..=300).map(|number| format!("{number}={number}\n")).collect();
    let streams = [(); 6].map(|()| server.send(&lines));
    streams.iter().for_each(|stream| stream.shutdown(net::Shutdown::Write).unwrap());
    streams.into_iter().for_each(|stream| assert_eq!(rest_of(stream), expected));
}

#[test]
fn a_blocked_handler_pushes_back_on_its_peer_and_on_no_other() {
    let (pool, gate) = (pool().threads(2).build().unwrap(), Gate::default());
    let server = Server::start(&pool, echo(&gate));
    let mut flood = server.send("wait\n");
    gate.wait_for(1);
    // With nobody reading, the kernel's buffers are all that can fill.
    flood.set_write_timeout(Some(std::time::Duration::from_millis(200))).unwrap();
    let megabyte = "x\n".repeat(1 << 19);
    assert!((0..128).any(|_| flood.write_all(megabyte.as_bytes()).is_err()));
    assert_eq!(pool.report().totals.arrivals, 1);
    let reply = BufReader::new(server.send("other\n")).lines().next();
    assert_eq!(reply.unwrap().unwrap(), "other");
    gate.open();
    assert_eq!(BufReader::new(flood).lines().nth(1).unwrap().unwrap(), "x");
}

#[test]
fn a_panic_closes_that_channel_and_begins_none_of_its_later_messages() {
    let server = Server::start(&pool().threads(1).build().unwrap(), echo(&Gate::default()));
    for _ in 0..2 {
        assert_eq!(rest_of(server.send("before\npanic\nafter\n")), "before\n");
    }
}

#[test]
fn a_graceful_shutdown_waits_for_the_job_in_progress() {
    let gate = Gate::default();
    let server = Server::start(&pool().build().unwrap(), echo(&gate));
    let (busy, idle) = (server.send("wait\n"), server.send(""));
    gate.wait_for(1);
    server.shutdown.begin(TEST_TIMEOUT);
    assert_eq!(rest_of(idle), "");
    gate.open();
    assert_eq!(rest_of(busy), "wait\n");
}

fn embedded(init: impl FnOnce(&Pipeline<'_>) -> Result) -> EmbeddedChannel {
    EmbeddedChannel::new(init).unwrap()
}

#[test]
fn a_full_pool_is_an_error_on_the_channel() {
    let pool = pool().threads(1).queue_limit(1).when_full(WhenFull::Fail).build().unwrap();
    let gate = Gate::default();
    let _filling = [pool.spawn(gate.job()), pool.spawn(gate.job())];
    let mut channel = embedded(|pipeline| pipeline.add_last("work", on_pool(&pool, echo(&gate))));
    let error = channel.write_inbound("one").unwrap_err();
    assert!(error.to_string().contains("pool is full") && channel.is_closed(), "{error}");
    gate.open();
}

/// A channel whose first handler ignores the pause, and makes a message of each word.
fn hasty(pool: &Pool, gate: &Gate) -> EmbeddedChannel {
    embedded(|pipeline| {
        let words = on_read(|ctx, text| {
            text.text()?.split(' ').for_each(|word| ctx.fire_read(word));
            Ok(())
        });
        pipeline.add_last("words", words)?;
        pipeline.add_last("work", on_pool(pool, echo(gate)))
    })
}

#[test]
fn a_close_waits_for_the_job_in_progress_and_drops_the_messages_behind_it() {
    let (pool, gate) = (pool().build().unwrap(), Gate::default());
    let mut channel = hasty(&pool, &gate);
    channel.write_inbound("wait never").unwrap();
    channel.close().unwrap();
    assert!(!channel.is_closed());
    gate.open();
    wait_until("it closed", || channel.run().is_ok() && channel.is_closed());
    assert_eq!(channel.outbound_bytes(), b"wait");
}

#[test]
fn the_last_line_is_answered_though_it_comes_with_the_end_of_input() {
    let (pool, seen) = (pool().build().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let log = seen.clone();
    let work = move |_: &ContextHandle, message: Message<'static>| {
        log.lock().push(message.text()?.to_owned());
        Ok(())
    };
    let mut channel = embedded(|pipeline| {
        pipeline.add_last("parting", Parting)?;
        pipeline.add_last("work", on_pool(&pool, work))
    });
    channel.close_input().unwrap();
    wait_until("it closed", || channel.run().is_ok() && channel.is_closed());
    assert_eq!(*seen.lock(), ["second last", "last"]);

    struct Parting;
    impl loopwatch::channel::InboundHandler for Parting {
        fn input_closed(&mut self, ctx: &loopwatch::channel::Context<'_>) -> Result {
            ["second last", "last"].into_iter().for_each(|line| ctx.fire_read(line));
            ctx.fire_input_closed();
            Ok(())
        }
    }
}

#[test]
fn a_removed_handler_passes_on_what_waited_and_its_job_is_still_answered() {
    let (pool, gate) = (pool().build().unwrap(), Gate::default());
    let mut channel = hasty(&pool, &gate);
    channel.write_inbound("wait next").unwrap();
    channel.pipeline().remove("work").unwrap();
    assert_eq!(channel.read_inbound().unwrap().text().unwrap(), "next");
    gate.open();
    wait_until("the reply came", || channel.run().is_ok() && channel.outbound_bytes() == b"wait");
}
