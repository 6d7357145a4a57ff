//! Each mistake, how to provoke it, and what the watch must say of it.

use std::any::Any;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use loopwatch::record::Cause::{self, Cpu, File, Lock, Network, Pipe, Process, Sleep};
use tracing::instrument::WithSubscriber;

use crate::inputs::*;
use crate::service::{self, accounts, catalogue, documents, files, outbound, shared_state};

/// A call of a handler. It gives its response back, so that the worker does not have to free it.
pub type Request = Pin<Box<dyn Future<Output = Box<dyn Any + Send>> + Send>>;

pub struct Mistake {
    pub name: &'static str,
    pub cause: Cause,
    /// The site's function.
    pub function: &'static str,
    /// Text on the site's line. It is empty if the work is spread, so that any line is right.
    pub line: &'static str,
    /// The calls that are right. If there are none, the time is in the service's own code.
    pub calls: &'static [&'static str],
    /// Words that the advice must hold.
    pub advice: &'static str,
    pub size: Size,
    pub request: fn(&Home, usize) -> Request,
}

/// What the number that a request is made from means.
#[derive(Clone, Copy)]
pub enum Size {
    /// How many milliseconds it waits.
    Wait,
    /// How much input it has. This much takes a few milliseconds, and is timed to find the rate.
    Work(usize),
}
use Size::{Wait, Work};

fn request<T: Send + 'static>(
    handler: impl Future<Output = service::Result<T>> + Send + 'static,
) -> Request {
    Box::pin(async { Box::new(handler.await.expect("the handler failed")) as _ })
}

/// As [`request`], and keeps a copy of the input, so that the handler is not the one to free it.
fn sharing<I: Clone + Send + 'static, T: Send + 'static, F>(
    input: I,
    handler: fn(I) -> F,
) -> Request
where
    F: Future<Output = service::Result<T>> + Send + 'static,
{
    let response = handler(input.clone());
    request(async { Ok((response.await?, input)) })
}

const JSON_ROW: &str = r#"{"id":17,"name":"a blue teapot","cents":1999,"grams":450},"#;
const TOML_ROW: &str =
    "[[featured]]\nid = 17\nname = \"a blue teapot\"\ncents = 1999\ngrams = 450\n";
const TEMPLATE: &str = "{% for row in range(rows) %}{% for column in range(20) %}\
    <td>{{ 'item' | upper }} {{ row * column }}</td>{% endfor %}{% endfor %}";

pub static ALL: &[Mistake] = &[
    Mistake {
        name: "argon2",
        cause: Cpu,
        function: "register",
        line: "hash_password",
        calls: &["argon2::Argon2::hash_password"],
        advice: "passwords",
        size: Work(4_000),
        request: |_, n| {
            request(accounts::register("ann@example.com".into(), "secret".into(), n as u32))
        },
    },
    Mistake {
        name: "bcrypt in a loop",
        cause: Cpu,
        function: "issue_recovery_codes",
        line: "bcrypt::hash",
        calls: &["bcrypt::hash"],
        advice: "passwords",
        size: Work(4),
        request: |_, n| request(accounts::issue_recovery_codes(words(n))),
    },
    Mistake {
        name: "pbkdf2 in a helper",
        cause: Cpu,
        function: "derive_key",
        line: "pbkdf2_hmac",
        calls: &["pbkdf2::pbkdf2_hmac"],
        advice: "passwords",
        size: Work(30_000),
        request: |_, n| request(accounts::unlock_vault("secret".into(), n as u32)),
    },
    Mistake {
        name: "compiling a regex",
        cause: Cpu,
        function: "mentions",
        line: "Regex::new",
        calls: &["regex::Regex::new"],
        advice: "compile the pattern once",
        size: Work(10),
        request: |_, n| request(accounts::moderate("fine".into(), words(n))),
    },
    Mistake {
        name: "searching with a regex",
        cause: Cpu,
        function: "redact",
        line: "replace_all",
        calls: &["regex::Regex::replace_all"],
        advice: "search large texts",
        size: Work(100_000),
        request: |_, n| {
            request(accounts::redact(prose(n), regex::Regex::new(r"\w*\d{12,19}").unwrap()))
        },
    },
    Mistake {
        name: "logging to a full pipe",
        cause: Pipe,
        function: "audit",
        line: "tracing::info!",
        calls: &["tracing::event!"],
        advice: "log less",
        size: Wait,
        request: |_, n| {
            request(accounts::audit(vec![prose(4_000); 40]).with_subscriber(slow_log(ms(n))))
        },
    },
    Mistake {
        name: "parsing JSON",
        cause: Cpu,
        function: "import_json",
        line: "from_slice",
        calls: &["serde_json::from_slice"],
        advice: "parse or serialise",
        size: Work(30_000),
        request: |_, n| {
            let body = rows("[", JSON_ROW, n).trim_end_matches(',').to_owned() + "]";
            sharing(bytes(body), documents::import_json)
        },
    },
    Mistake {
        name: "writing JSON",
        cause: Cpu,
        function: "export_json",
        line: "to_vec_pretty",
        calls: &["serde_json::to_vec_pretty"],
        advice: "parse or serialise",
        size: Work(50_000),
        request: |_, n| sharing(products(n).into(), documents::export_json),
    },
    Mistake {
        name: "reading CSV",
        cause: Cpu,
        function: "import_prices",
        line: "",
        calls: &["csv::DeserializeRecordsIter::next"],
        advice: "parse or serialise",
        size: Work(30_000),
        request: |_, n| {
            let body = rows("id,name,cents,grams\n", "17,a blue teapot,1999,450\n", n);
            sharing(bytes(body), documents::import_prices)
        },
    },
    Mistake {
        name: "parsing TOML",
        cause: Cpu,
        function: "reload_settings",
        line: "toml::from_str",
        calls: &["toml::from_str"],
        advice: "parse or serialise",
        size: Work(3_000),
        request: |_, n| request(documents::reload_settings(rows("", TOML_ROW, n))),
    },
    Mistake {
        name: "rendering a template",
        cause: Cpu,
        function: "price_list",
        line: "template.render",
        calls: &["minijinja::Template::render"],
        advice: "render large pages",
        size: Work(1_000),
        request: |_, n| {
            let mut templates = minijinja::Environment::new();
            templates.add_template("prices.html", TEMPLATE).unwrap();
            request(documents::price_list(Arc::new(templates), n))
        },
    },
    Mistake {
        name: "gzip in a helper",
        cause: Cpu,
        function: "gzip",
        line: "write_all",
        calls: &["flate2::GzEncoder::write"],
        advice: "compress",
        size: Work(300_000),
        request: |_, n| sharing(bytes(prose(n)), documents::download),
    },
    Mistake {
        name: "brotli",
        cause: Cpu,
        function: "serve_script",
        line: "BrotliCompress",
        calls: &["brotli::BrotliCompress"],
        advice: "compress",
        size: Work(30_000),
        request: |_, n| sharing(bytes(prose(n)), documents::serve_script),
    },
    Mistake {
        name: "encoding a PNG",
        cause: Cpu,
        function: "sales_chart",
        line: "write_image_data",
        calls: &["png::Writer::write_image_data"],
        advice: "images",
        size: Work(300),
        request: |_, n| {
            let length = n * documents::CHART_WIDTH;
            sharing(prose(length).as_bytes()[..length].into(), documents::sales_chart)
        },
    },
    Mistake {
        name: "SHA-512",
        cause: Cpu,
        function: "upload",
        line: "Sha512::digest",
        calls: &["sha2::Digest::digest"],
        advice: "hash large inputs",
        size: Work(4_000_000),
        request: |_, n| sharing(vec![7; n].into(), documents::upload),
    },
    Mistake {
        name: "sorting",
        cause: Cpu,
        function: "list_by_name",
        line: "sort_by",
        calls: &["std::slice::sort_by"],
        advice: "sort with",
        size: Work(50_000),
        request: |_, n| request(catalogue::list_by_name(products(n))),
    },
    Mistake {
        name: "growing a map",
        cause: Cpu,
        function: "build_index",
        line: "index.insert",
        calls: &["std::collections::HashMap::insert"],
        advice: "with_capacity",
        size: Work(200_000),
        request: |_, n| sharing(products(n).into(), catalogue::build_index),
    },
    Mistake {
        name: "freeing a map",
        cause: Cpu,
        function: "evict",
        line: "drop(expired)",
        calls: &["drop"],
        advice: "freeing",
        size: Work(20_000),
        request: |_, n| {
            let cart = words(4);
            request(catalogue::evict((0..n as u64).map(|id| (id, cart.clone())).collect()))
        },
    },
    Mistake {
        name: "copying a list",
        cause: Cpu,
        function: "snapshot",
        line: "Vec::clone",
        calls: &["std::vec::Vec::clone"],
        advice: "instead of copying",
        size: Work(200_000),
        request: |_, n| sharing(Arc::new(products(n)), catalogue::snapshot),
    },
    Mistake {
        name: "searching a list",
        cause: Cpu,
        function: "find_new",
        line: "contains",
        calls: &["std::slice::contains"],
        advice: "use a set",
        size: Work(500),
        request: |_, n| request(catalogue::find_new(words(5_001), words(n))),
    },
    Mistake {
        name: "three helpers",
        cause: Cpu,
        function: "total_with_shipping",
        line: "",
        calls: &[],
        advice: "yield in this loop",
        size: Work(2_000),
        request: |_, n| sharing(products(n).into(), catalogue::quote),
    },
    Mistake {
        name: "two of the same helpers",
        cause: Cpu,
        function: "reprice",
        line: "",
        calls: &[],
        advice: "yield in this loop",
        size: Work(2_000),
        request: |_, n| sharing(products(n).into(), catalogue::reprice),
    },
    Mistake {
        name: "awaits that are always ready",
        cause: Cpu,
        function: "apply",
        line: "",
        calls: &[],
        advice: "yield in this loop",
        size: Work(5_000),
        request: |_, n| request(catalogue::replay(n as u64)),
    },
    Mistake {
        name: "a recursive walk",
        cause: File,
        function: "directory_size",
        line: "",
        calls: &["std::fs::metadata", "std::fs::read_dir", "std::fs::ReadDir::next"],
        advice: "spawn_blocking",
        size: Work(10),
        request: |home, n| request(files::disk_usage(home.copies_of("", n))),
    },
    Mistake {
        name: "walkdir",
        cause: File,
        function: "search_files",
        line: "",
        calls: &["walkdir::IntoIter::next"],
        advice: "walk the directory",
        size: Work(20),
        request: |home, n| request(files::search_files(home.copies_of("", n), "7.txt".into())),
    },
    Mistake {
        name: "reading files",
        cause: File,
        function: "count_attachment_bytes",
        line: "fs::read",
        calls: &["std::fs::read"],
        advice: "file I/O",
        size: Work(1_000),
        request: |home, n| request(files::count_attachment_bytes(home.copies_of("attachment", n))),
    },
    Mistake {
        name: "SQLite",
        cause: Cpu,
        function: "revenue",
        line: "query_row",
        calls: &["rusqlite::Connection::query_row"],
        advice: "run the query",
        size: Work(10_000),
        request: |_, n| request(files::revenue(rusqlite::Connection::open_in_memory().unwrap(), n)),
    },
    Mistake {
        name: "ureq",
        cause: Network,
        function: "exchange_rate",
        line: ".call()",
        calls: &["ureq::RequestBuilder::call"],
        advice: "async HTTP client",
        size: Wait,
        request: |_, n| request(outbound::exchange_rate(slow_server(ms(n)))),
    },
    Mistake {
        name: "a blocking socket",
        cause: Network,
        function: "ask",
        line: "read_line",
        calls: &["std::net::TcpStream::read_buf", "std::net::TcpStream::read"],
        advice: "async socket",
        size: Wait,
        request: |_, n| request(outbound::check_stock(slow_server(ms(n)))),
    },
    Mistake {
        name: "resolving names",
        cause: Network,
        function: "resolve_webhooks",
        line: "to_socket_addrs",
        calls: &["std::net::ToSocketAddrs::to_socket_addrs"],
        advice: "async resolver",
        size: Work(300),
        request: |_, n| request(outbound::resolve_webhooks(vec!["localhost"; n])),
    },
    Mistake {
        name: "loading certificates",
        cause: Cpu,
        function: "trusted_roots",
        line: "add_parsable_certificates",
        calls: &["rustls::RootCertStore::add_parsable_certificates"],
        advice: "once and share it",
        size: Work(1_000),
        request: |_, n| {
            sharing(bytes(include_str!("root.pem").repeat(n)), outbound::connect_to_bank)
        },
    },
    Mistake {
        name: "a child's output",
        cause: Process,
        function: "convert",
        line: ".output()",
        calls: &["std::process::Command::output"],
        advice: "run the child",
        size: Wait,
        request: |_, n| request(outbound::convert("sleep", ms(n).as_secs_f64().to_string())),
    },
    Mistake {
        name: "sleeping between retries",
        cause: Sleep,
        function: "with_retries",
        line: "thread::sleep",
        calls: &["std::thread::sleep"],
        advice: "await the runtime's sleep",
        size: Wait,
        request: |_, n| request(outbound::charge(ms(n) / 3)),
    },
    Mistake {
        name: "std's mutex",
        cause: Lock,
        function: "reserve",
        line: "stock.lock()",
        calls: &["std::sync::Mutex::lock"],
        advice: "release the lock before sleeping",
        size: Wait,
        request: |_, n| {
            let stock = held(Mutex::new(9), ms(n), |lock, wait| {
                let _guard = lock.lock();
                wait()
            });
            request(shared_state::reserve(stock))
        },
    },
    Mistake {
        name: "parking_lot's RwLock",
        cause: Lock,
        function: "feature_flags",
        line: "flags.read()",
        calls: &["parking_lot::RwLock::read"],
        advice: "release the lock before sleeping",
        size: Wait,
        request: |_, n| {
            let flags = held(parking_lot::RwLock::new(1), ms(n), |lock, wait| {
                let _guard = lock.write();
                wait()
            });
            request(shared_state::feature_flags(flags))
        },
    },
    Mistake {
        name: "DashMap",
        cause: Lock,
        function: "session",
        line: "sessions.get",
        calls: &["dashmap::DashMap::get"],
        advice: "release the lock before sleeping",
        size: Wait,
        request: |_, n| {
            let sessions = held(dashmap::DashMap::from_iter([(1, 2)]), ms(n), |map, wait| {
                let _guard = map.get_mut(&1);
                wait()
            });
            request(shared_state::session(sessions, 1))
        },
    },
    Mistake {
        name: "crossbeam's channel",
        cause: Lock,
        function: "next_invoice_number",
        line: "numbers.recv()",
        calls: &["crossbeam_channel::Receiver::recv"],
        advice: "async channel",
        size: Wait,
        request: |_, n| {
            let (sender, numbers) = crossbeam_channel::bounded(1);
            after(ms(n), move || sender.send(7).unwrap());
            request(shared_state::next_invoice_number(numbers))
        },
    },
    Mistake {
        name: "a nested executor",
        cause: Lock,
        function: "current_token",
        line: "block_on",
        calls: &["futures_executor::block_on"],
        advice: "await the future",
        size: Wait,
        request: |_, n| {
            let (sender, token) = tokio::sync::oneshot::channel();
            after(ms(n), move || sender.send(7).unwrap());
            request(shared_state::authorise(token))
        },
    },
    Mistake {
        name: "rayon",
        cause: Lock,
        function: "compare_carriers",
        line: "par_iter",
        calls: &["rayon::ParallelIterator::sum"],
        advice: "rayon::spawn",
        size: Wait,
        request: |_, n| request(shared_state::compare_carriers(vec![ms(n), ms(1)])),
    },
    Mistake {
        name: "joining a thread",
        cause: Lock,
        function: "print_label",
        line: "printer.join()",
        calls: &["std::thread::JoinHandle::join"],
        advice: "instead of joining",
        size: Wait,
        request: |_, n| request(shared_state::print_label(ms(n))),
    },
];
