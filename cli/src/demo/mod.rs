//! `loopwatch demo`: runs a small shop with planted faults, and customers that trigger them.

mod customers;
mod shop;
mod suppliers;

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use loopwatch::net::TcpListener;
use loopwatch::{Runtime, http, time};

use crate::CommandResult;
use shop::Shop;

/// Runs a small HTTP service with planted faults, and sends it traffic over loopback.
#[derive(clap::Args)]
pub struct Args {
    /// Where to serve the page and the metrics. Port 0 picks a free one.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7117")]
    listen: String,
    /// How long to run, such as 30s or 1h.
    #[arg(long = "for", value_name = "DURATION", default_value = "2m")]
    #[arg(value_parser = loopwatch::internal::duration)]
    duration: Duration,
}

impl Args {
    pub fn run(self) -> CommandResult {
        let runtime = Runtime::builder().loops(2).listen(&self.listen).build()?;
        let endpoint =
            runtime.watch().endpoint().ok_or("the demo needs an address to listen on")?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let shop_address = listener.local_addr()?;
        let shop = Arc::new(Shop::open()?);
        self.say_where_to_look(reachable(endpoint), shop_address)?;
        customers::send_to(shop_address)?;
        let serving = runtime.block_on(async {
            shop.load_catalogue();
            let serve = http::serve(listener, move |request| shop.clone().route(request));
            time::timeout(self.duration, serve).await
        });
        if let Ok(Err(error)) = serving {
            return Err(format!("the shop stopped accepting connections: {error}").into());
        }
        // Dropping the runtime logs the last stalls, which must come before the closing message.
        drop(runtime);
        // The demo has done its work, so a closed standard output is not an error.
        let _ = writeln!(io::stdout(), "The demo is over. Its faults are in cli/src/demo/shop.rs.");
        Ok(())
    }

    fn say_where_to_look(&self, endpoint: SocketAddr, shop: SocketAddr) -> io::Result<()> {
        let duration = humantime::format_duration(self.duration);
        let text = format!(
            "A shop is running on two event loops, and some of its handlers block them.

  Watch it live   http://{endpoint}/
  Metrics         http://{endpoint}/metrics
  Stalls as JSON  http://{endpoint}/api/stalls
  Hang a loop     curl -X POST http://{shop}/backup/8s

Stalls are logged below. The demo ends in {duration}, or on Ctrl-C.

"
        );
        io::stdout().write_all(text.as_bytes())
    }
}

/// Replaces an unspecified address such as 0.0.0.0 with loopback, so that a browser can open it.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}
