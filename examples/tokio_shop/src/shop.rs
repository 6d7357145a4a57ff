//! The handlers. Each line that a stall should name ends in a `mistake:` comment.

use std::error::Error;
use std::fs::File;
use std::io::{Seek, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use argon2::Argon2;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use rusqlite::Connection;
use serde_json::{Value, json};

const PRODUCTS: usize = 100_000;
const SEARCH: &str = "SELECT count(*) FROM products WHERE name LIKE '%77%'";

pub struct Shop {
    /// A pool of connections, so that no search waits for another.
    databases: Mutex<Vec<Connection>>,
    directory: tempfile::TempDir,
    catalogue: String,
    price: Mutex<u64>,
}

type Reply = Result<String, StatusCode>;

fn failed(error: impl Error) -> StatusCode {
    eprintln!("a request failed: {error}");
    StatusCode::INTERNAL_SERVER_ERROR
}

impl Shop {
    pub fn open() -> Result<Self, Box<dyn Error>> {
        // The files are not put under /tmp, which is often in memory, where a write never waits.
        let beside_the_program = std::env::current_exe()?.with_file_name("");
        let directory = tempfile::tempdir_in(beside_the_program)?;
        Connection::open(directory.path().join("shop.db"))?.execute_batch(&format!(
            "CREATE TABLE products AS
             WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids LIMIT {PRODUCTS})
             SELECT id, 'product ' || id AS name FROM ids"
        ))?;
        let catalogue = Value::from_iter((0..PRODUCTS).map(describe)).to_string();
        Ok(Self { databases: Mutex::default(), directory, catalogue, price: Mutex::new(100) })
    }

    fn database(&self) -> rusqlite::Result<Connection> {
        let idle = self.databases.lock().unwrap().pop();
        idle.map_or_else(|| Connection::open(self.directory.path().join("shop.db")), Ok)
    }
}

fn describe(id: usize) -> Value {
    json!({ "id": id, "name": format!("product {id}"), "tags": ["new", "sale"] })
}

/// Nothing is wrong with this one.
pub async fn product(Path(id): Path<usize>) -> String {
    describe(id).to_string()
}

/// A password hash is meant to be slow.
pub async fn login() -> Reply {
    let (hasher, mut hash) = (Argon2::default(), [0; 32]);
    let hashed = hasher.hash_password_into(b"hunter2", b"some salt", &mut hash); // mistake: /login
    hashed.map(|()| "welcome\n".to_owned()).map_err(|_| StatusCode::UNAUTHORIZED)
}

/// `std::fs` waits for the disk.
pub async fn export(State(shop): State<Arc<Shop>>) -> Reply {
    let mut file: File = tempfile::tempfile_in(shop.directory.path()).map_err(failed)?;
    for _ in 0..4 {
        file.write_all(shop.catalogue.as_bytes()).map_err(failed)?;
        file.sync_all().map_err(failed)?; // mistake: /export
    }
    Ok(format!("{} bytes\n", file.stream_position().map_err(failed)?))
}

/// SQLite runs on the caller's thread, and this query reads the whole table.
pub async fn search(State(shop): State<Arc<Shop>>) -> Reply {
    let database = shop.database().map_err(failed)?;
    let found = database.query_row(SEARCH, [], |row| row.get::<_, i64>(0)); // mistake: /search
    shop.databases.lock().unwrap().push(database);
    Ok(format!("{} found\n", found.map_err(failed)?))
}

/// Megabytes of JSON take tens of milliseconds to parse, and nearly as long to free.
pub async fn catalogue(State(shop): State<Arc<Shop>>) -> Reply {
    let json = &shop.catalogue;
    let count = serde_json::from_str::<Vec<Value>>(json).map_err(failed)?.len(); // mistake: /catalogue
    Ok(format!("{count} products\n"))
}

/// This holds the lock only briefly, but has to wait while [`refresh_prices`] holds it.
pub async fn price(State(shop): State<Arc<Shop>>) -> String {
    let price = *shop.price.lock().unwrap(); // mistake: /price
    format!("{price}\n")
}

/// Asks a slow supplier for prices. It is on a blocking thread, as it should be, but it holds the
/// lock while it waits.
pub async fn refresh_prices(shop: Arc<Shop>) {
    let mut ticks = tokio::time::interval(Duration::from_millis(250));
    loop {
        ticks.tick().await;
        let shop = shop.clone();
        tokio::task::spawn_blocking(move || {
            let mut price = shop.price.lock().unwrap();
            std::thread::sleep(Duration::from_millis(60));
            *price += 1;
        });
    }
}
