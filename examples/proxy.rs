//! A TCP proxy. Each side is read only as fast as the other takes it, so memory stays bounded.
//!
//! ```text
//! cargo run --release --example proxy -- 127.0.0.1:8000 127.0.0.1:7000
//! ```

use std::net::{SocketAddr, ToSocketAddrs};

use loopwatch::channel::{
    Bootstrap, Channel, Context, InboundHandler, Message, Options, Result, ServerBootstrap,
};
use loopwatch::net::TcpListener;

/// Each direction closes independently, and only the other channel's `Relay` pauses its reads.
fn options() -> Options {
    Options::new().half_close(true).pause_when_unwritable(false)
}

/// Passes everything that happens on its channel to the other one.
struct Relay(Channel);

impl InboundHandler for Relay {
    fn read(&mut self, _: &Context<'_>, bytes: Message<'_>) -> Result {
        self.0.write_and_flush(bytes);
        Ok(())
    }

    /// Applies back-pressure: while this channel's peer is slow, the other channel is not read.
    fn writability_changed(&mut self, _: &Context<'_>, writable: bool) -> Result {
        self.0.set_auto_read(writable);
        Ok(())
    }

    fn input_closed(&mut self, _: &Context<'_>) -> Result {
        self.0.close_output();
        Ok(())
    }

    fn inactive(&mut self, _: &Context<'_>) -> Result {
        self.0.close();
        Ok(())
    }
}

/// Connects to the backend, and relays between it and the client. The backend's channel joins the
/// client's loop, so no byte crosses threads.
async fn connect_backend(client: Channel, target: SocketAddr) -> Result {
    let bootstrap = Bootstrap::new(move |pipeline| {
        let backend = Relay(pipeline.channel());
        client.execute(|client| client.add_last("relay", backend));
        client.set_auto_read(true);
        pipeline.add_last("relay", Relay(client.clone()))
    });
    bootstrap.options(options()).connect(target).await.map(drop)
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let [address, target] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: proxy ADDR TARGET".into());
    };
    let target = target.to_socket_addrs()?.next().ok_or("the target has no address")?;
    let listener = TcpListener::bind(address)?;
    println!("listening on {}", listener.local_addr()?);

    let server = ServerBootstrap::new(move |pipeline| {
        let client = pipeline.channel();
        loopwatch::spawn(async move {
            if let Err(error) = connect_backend(client.clone(), target).await {
                eprintln!("{error}");
                client.close();
            }
        });
        Ok(())
    });
    // A client is not read until its backend's channel exists.
    let server = server.options(options().auto_read(false));
    Ok(loopwatch::Runtime::new()?.block_on(server.serve(listener))?)
}
