//! Sends each line back. Ctrl-C drains the connections and stops.
//!
//! ```text
//! cargo run --release --example line_echo -- 127.0.0.1:7000
//! cargo run --release --example line_echo -- 127.0.0.1:7000 --tls    # openssl s_client -connect ...
//! ```

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use loopwatch::channel::{Lines, ServerBootstrap, Tls, on_read};
use loopwatch::net::{Shutdown, TcpListener};
use rustls::ServerConfig;

fn main() -> Result<(), Box<dyn Error>> {
    let (address, tls) = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [address] => (address.clone(), None),
        [address, flag] if flag == "--tls" => (address.clone(), Some(self_signed()?)),
        _ => return Err("usage: line_echo ADDR [--tls]".into()),
    };

    let server = ServerBootstrap::new(move |pipeline| {
        if let Some(config) = &tls {
            pipeline.add_last("tls", Tls::server(config.clone())?)?;
        }
        pipeline.add_last("lines", Lines::new())?;
        let echo = on_read(|ctx, line| {
            ctx.write(line);
            Ok(())
        });
        pipeline.add_last("echo", echo)
    });

    let listener = TcpListener::bind(address)?;
    println!("listening on {}", listener.local_addr()?);
    loopwatch::Runtime::new()?.block_on(async {
        let shutdown = Shutdown::on_signals(Duration::from_secs(10))?;
        server.serve_until(listener, &shutdown).await
    })?;
    Ok(())
}

fn self_signed() -> Result<Arc<ServerConfig>, Box<dyn Error>> {
    let certified = rcgen::generate_simple_self_signed(["localhost".to_string()])?;
    let (chain, key) = (vec![certified.cert.der().clone()], certified.signing_key.serialize_der());
    #[allow(deprecated, reason = "ring builds quickly; aws-lc-rs has post-quantum key exchange")]
    let provider = rustls::crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into());
    let config = config.with_safe_default_protocol_versions()?.with_no_client_auth();
    Ok(Arc::new(config.with_single_cert(chain, key.try_into()?)?))
}
