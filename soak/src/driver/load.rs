//! Runs the clients, and checks every reply that they get.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use loopwatch::JoinHandle;
use loopwatch::time::{sleep, sleep_until};

use super::client::Connection;
use crate::service::faults;

/// The extra 200 keep 10,000 connected even while some clients are between connections.
const CLIENTS: u64 = 10_200;
const RAMP_MS: u64 = 4_000;
/// A client pauses for half of this on average. That gives 2,000 requests a second in all, on a slow
/// machine as on a fast one.
const MAX_PAUSE_MS: u64 = 10_000;
const MAX_REQUESTS_PER_CONNECTION: u8 = 20;

/// These faults survive a disruption: they need no descriptor, and SIGSTOP does not make their calls
/// fail with EINTR. A request that a disruption could break is called fragile.
const ROBUST_FAULTS: [&str; 4] = ["thread_sleep", "raw_select", "condvar_wait", "busy_loop"];

/// Each row has a request to the shop, its share of every 10,000 requests, and the status and start
/// of the right reply. A `{}` stands for a random number. Where only the start of a reply is given,
/// the rest must be the same each time.
const SHOP: [(&str, u32, u16, &str); 11] = [
    ("GET /search", 2_000, 200, "12 results\n"),
    ("GET /products/{}", 50, 200, "product {}\n"),
    ("GET /images/{}", 20, 200, "thumbnail "),
    ("GET /nowhere/{}", 20, 404, "entity not found\n"),
    ("POST /backup/{}", 20, 400, "give a time of up to 60s\n"),
    ("POST /backup/5ms", 10, 200, "backed up\n"),
    ("GET /shipping", 1, 200, "4.90\n"),
    ("POST /login", 1, 200, "welcome "),
    ("POST /checkout", 1, 200, ""),
    ("POST /payments", 1, 200, "paid at the third attempt\n"),
    ("POST /newsletter", 1, 200, "200 sent\n"),
];

#[derive(Default)]
pub struct Counts {
    pub replies: Cell<u64>,
    pub connections: Cell<u64>,
    /// The number of handlers that are certain to have run past the threshold.
    pub planted: Cell<u64>,
    pub dlopens: Cell<u64>,
}

pub struct Load {
    pub counts: Counts,
    shop: SocketAddr,
    /// Each open connection that has had a reply holds a clone, so the reference count counts them.
    served: Rc<()>,
    seeds: RefCell<Rng>,
    first_replies: RefCell<HashMap<&'static str, String>>,
    only_robust: Cell<bool>,
    fragile_in_flight: Cell<u32>,
}

impl Load {
    pub fn new(shop: SocketAddr) -> Self {
        Self {
            counts: Counts::default(),
            shop,
            served: Rc::default(),
            seeds: Rng::with_seed(1).into(),
            first_replies: RefCell::default(),
            only_robust: false.into(),
            fragile_in_flight: 0.into(),
        }
    }

    /// Calls every route of the shop twice, so that even a short run meets each of its faults.
    pub async fn call_each_shop_route(&self) {
        let connection = Connection::open(self.shop).await;
        for route in SHOP.iter().chain(&SHOP) {
            self.call_shop(&connection, route, 7).await;
        }
    }

    pub fn start_clients(self: &Rc<Self>, until: Instant) -> Vec<JoinHandle<()>> {
        let client = |_| self.clone().client(self.seeds.borrow_mut().fork(), until);
        (0..CLIENTS).map(client).map(loopwatch::spawn).collect()
    }

    pub fn connected(&self) -> usize {
        Rc::strong_count(&self.served) - 1
    }

    /// Runs `disruption` while no fragile request is in flight. Clients plant robust faults instead.
    pub async fn with_robust_faults(&self, disruption: impl Future) {
        self.only_robust.set(true);
        while self.fragile_in_flight.get() > 0 {
            sleep(Duration::from_millis(1)).await;
        }
        disruption.await;
        self.only_robust.set(false);
    }

    async fn client(self: Rc<Self>, mut random: Rng, until: Instant) {
        sleep(Duration::from_millis(random.u64(..RAMP_MS))).await;
        loop {
            let connection = Connection::open(self.shop).await;
            count(&self.counts.connections);
            // A connection counts from its first reply, which proves that the service accepted it.
            let mut served = None;
            for _ in 0..random.u8(1..MAX_REQUESTS_PER_CONNECTION) {
                self.call_at_random(&connection, &mut random).await;
                served.get_or_insert_with(|| self.served.clone());
                let next = Instant::now() + Duration::from_millis(random.u64(..MAX_PAUSE_MS));
                sleep_until(next.min(until)).await;
                if next >= until {
                    return;
                }
            }
        }
    }

    async fn call_at_random(&self, connection: &Connection, random: &mut Rng) {
        let (mut draw, number) = (random.u32(..10_000), random.u64(..));
        for route in &SHOP {
            match draw.checked_sub(route.1) {
                Some(rest) => draw = rest,
                None if route.0 != "GET /shipping" => {
                    return self.call_shop(connection, route, number).await;
                }
                None if self.only_robust.get() => break,
                None => return self.fragile(self.call_shop(connection, route, number)).await,
            }
        }
        let call = |action| self.call_soak(connection, action, number);
        match draw {
            0..620 if self.only_robust.get() => {
                call(random.choice(ROBUST_FAULTS).unwrap()).await;
                count(&self.counts.planted);
            }
            0..600 => {
                let fault = random.choice(faults::ALL).unwrap();
                self.fragile(call(fault.name)).await;
                if fault.name != crate::service::MAY_BE_SHORT {
                    count(&self.counts.planted);
                }
            }
            600..620 => {
                self.fragile(call("dlopen")).await;
                count(&self.counts.planted);
                count(&self.counts.dlopens);
            }
            620..650 => call("overload").await,
            650..1_000 => call("pool").await,
            _ => call("echo").await,
        }
    }

    async fn fragile(&self, call: impl Future) {
        self.fragile_in_flight.update(|count| count + 1);
        call.await;
        self.fragile_in_flight.update(|count| count - 1);
    }

    pub async fn call_soak(&self, connection: &Connection, action: &str, number: u64) {
        let path = format!("/soak/{action}/{number}");
        assert_eq!(connection.get(&path).await, path, "a wrong reply");
        count(&self.counts.replies);
    }

    async fn call_shop(
        &self,
        connection: &Connection,
        &(route, _, status, start): &(&'static str, u32, u16, &str),
        number: u64,
    ) {
        let [request, start] = [route, start].map(|it| it.replace("{}", &number.to_string()));
        let (found_status, body) = connection.request(&request).await;
        let is_right = if route == "POST /checkout" {
            body.strip_suffix(" left\n").is_some_and(|left| left.parse::<u64>().is_ok())
        } else if start.ends_with('\n') {
            body == start
        } else {
            let mut first_replies = self.first_replies.borrow_mut();
            body.starts_with(&start) && *first_replies.entry(route).or_insert(body.clone()) == body
        };
        assert!(is_right && found_status == status, "{request} got {found_status} {body:?}");
        count(&self.counts.replies);
    }
}

fn count(counter: &Cell<u64>) {
    counter.update(|count| count + 1);
}
