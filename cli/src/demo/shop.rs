//! The shop. Each line marked FAULT is a mistake that real services make, and blocks the loop.

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode};
use loopwatch::pool::Pool;
use loopwatch::{expect_blocking, named, spawn_named, time};

use super::suppliers;

const MAX_BACKUP: Duration = Duration::from_secs(60);

type Reply = io::Result<String>;

pub struct Shop {
    stock: Arc<Mutex<u64>>,
    carrier: SocketAddr,
    database: Pool,
    images: Pool,
}

impl Shop {
    pub fn open() -> io::Result<Self> {
        Ok(Self {
            stock: suppliers::warehouse()?,
            carrier: suppliers::carrier()?,
            // One pool is too small and the other far too large, so each gets sizing advice.
            database: Pool::builder("database").threads(2).downstream_limit(20).build()?,
            images: Pool::builder("images").threads(16).build()?,
        })
    }

    /// Blocks on purpose and says so. The stall is listed as expected, and is not counted.
    pub fn load_catalogue(&self) {
        expect_blocking("load the catalogue", || thread::sleep(Duration::from_millis(40)));
    }

    pub async fn route(self: Arc<Self>, request: Request<Incoming>) -> Response<String> {
        let path: Vec<_> = request.uri().path().split('/').skip(1).collect();
        let reply = match (request.method().as_str(), path.as_slice()) {
            ("GET", ["products", id]) => named("GET /products/{id}", self.product(id)).await,
            ("GET", ["images", _]) => named("GET /images/{id}", self.thumbnail()).await,
            ("GET", ["search"]) => named("GET /search", search()).await,
            ("GET", ["shipping"]) => named("GET /shipping", self.shipping_quote()).await,
            ("POST", ["login"]) => named("POST /login", check_password("tulip")).await,
            ("POST", ["checkout"]) => named("POST /checkout", self.reserve_stock()).await,
            ("POST", ["payments"]) => named("POST /payments", charge_card()).await,
            ("POST", ["newsletter"]) => named("POST /newsletter", send_newsletter()).await,
            ("POST", ["backup", time]) => named("POST /backup", back_up(time)).await,
            _ => Err(io::ErrorKind::NotFound.into()),
        };
        let status = match reply.as_ref().map_err(io::Error::kind) {
            Ok(_) => StatusCode::OK,
            Err(io::ErrorKind::NotFound) => StatusCode::NOT_FOUND,
            Err(io::ErrorKind::InvalidInput) => StatusCode::BAD_REQUEST,
            Err(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let mut response = Response::new(reply.unwrap_or_else(|error| error.to_string()) + "\n");
        *response.status_mut() = status;
        response
    }

    /// Calls a blocking driver the right way, on a pool.
    async fn product(&self, id: &str) -> Reply {
        self.database.spawn_named("select", || thread::sleep(Duration::from_millis(40))).await?;
        Ok(format!("product {id}"))
    }

    /// Computes the right way, on a pool.
    async fn thumbnail(&self) -> Reply {
        let resize = || (0..1_000_000).fold(1, mix);
        Ok(format!("thumbnail {:x}", self.images.spawn_named("resize", resize).await?))
    }

    async fn shipping_quote(&self) -> Reply {
        let mut carrier = TcpStream::connect(self.carrier)?;
        carrier.write_all(b"?")?;
        let mut quote = String::new();
        carrier.read_to_string(&mut quote)?; // FAULT: a blocking client
        Ok(quote)
    }

    async fn reserve_stock(&self) -> Reply {
        let locked = self.stock.lock(); // FAULT: a lock that another thread holds for long
        let mut stock = locked.map_err(|_| io::Error::other("the warehouse failed"))?;
        *stock = stock.saturating_sub(1);
        Ok(format!("{stock} left"))
    }
}

/// Waits the right way, so the loop serves other requests meanwhile.
async fn search() -> Reply {
    time::sleep(Duration::from_millis(3)).await;
    Ok("12 results".to_owned())
}

async fn check_password(password: &str) -> Reply {
    let rounds = password.bytes().map(u64::from).cycle().take(HASH_ROUNDS);
    let hash = rounds.fold(0, |hash: u64, byte| black_box(hash.rotate_left(5) ^ byte)); // FAULT: slow
    Ok(format!("welcome {hash:x}"))
}

/// This many rounds take tens of milliseconds, in a debug build and in a release build.
const HASH_ROUNDS: usize = if cfg!(debug_assertions) { 4_000_000 } else { 60_000_000 };

async fn charge_card() -> Reply {
    for attempt in 1..=2 {
        thread::sleep(Duration::from_millis(50) * attempt); // FAULT: backing off on the loop
    }
    Ok("paid at the third attempt".to_owned())
}

/// Causes an overload: no single task is slow, but together they keep other work waiting.
async fn send_newsletter() -> Reply {
    let rounds = HASH_ROUNDS as u64 / 400;
    let render = |reader| spawn_named("render mail", async move { (0..rounds).fold(reader, mix) });
    let mails: Vec<_> = (0..200).map(render).collect();
    for mail in mails {
        mail.await?;
    }
    Ok("200 sent".to_owned())
}

/// Lets the user hang a loop by hand. The customers never request it.
async fn back_up(time: &str) -> Reply {
    let time = humantime::parse_duration(time).ok().filter(|&time| time <= MAX_BACKUP);
    let refusal = || io::Error::new(io::ErrorKind::InvalidInput, "give a time of up to 60s");
    thread::sleep(time.ok_or_else(refusal)?); // FAULT: waiting for a snapshot
    Ok("backed up".to_owned())
}

/// Does one step of work that the compiler cannot optimise away.
fn mix(state: u64, value: u64) -> u64 {
    black_box(state.rotate_left(5) ^ value)
}
