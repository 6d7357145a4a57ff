//! A frozen copy of every example in the API documentation of 0.1.0.

mod agent_collector_line_14 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        let registry = prometheus::Registry::new();
        registry.register(Box::new(loopwatch::Metrics::new()))?;
        let _runtime = loopwatch::Runtime::new()?;
        assert!(registry.gather().iter().any(|family| family.name() == "loopwatch_lag_seconds"));
        Ok::<(), Box<dyn std::error::Error>>(())
    }
}

mod agent_line_34 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        use std::time::Duration;

        let runtime = loopwatch::Runtime::new()?;
        runtime.watch().set_threshold(Duration::from_millis(5))?;
        runtime.block_on(async { std::thread::sleep(Duration::from_millis(30)) });
        assert!(!runtime.watch().report().stalls.is_empty());
        Ok::<(), loopwatch::Error>(())
    }
}

mod builder_line_21 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        let runtime = loopwatch::Runtime::builder().loops(2).build()?;
        assert_eq!(runtime.block_on(async { 2 + 2 }), 4);
        Ok::<(), loopwatch::Error>(())
    }
}

mod builder_line_77 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        let registry = prometheus::default_registry().clone();
        let runtime = loopwatch::Runtime::builder().serve_registry(registry).build()?;
        Ok::<(), loopwatch::Error>(())
    }
}

mod builder_line_148 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        let runtime = loopwatch::Runtime::builder()
            .on_stall_end(|stall| eprintln!("{} for {} s", stall.cause, stall.duration_seconds))
            .build()?;
        Ok::<(), loopwatch::Error>(())
    }
}

mod channel_bootstrap_line_22 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        use loopwatch::channel::{Lines, ServerBootstrap, on_read};
        use loopwatch::net::TcpListener;

        let server = ServerBootstrap::new(|pipeline| {
            pipeline.add_last("lines", Lines::new())?;
            pipeline.add_last("echo", on_read(|ctx, line| Ok(ctx.write(line))))
        });
        loopwatch::Runtime::new()?.block_on(server.serve(TcpListener::bind("127.0.0.1:7000")?))?;
        Ok::<(), std::io::Error>(())
    }
}

mod channel_bootstrap_line_43 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        use loopwatch::channel::{Bootstrap, Lines, on_read};

        loopwatch::Runtime::new()?.block_on(async {
        let client = Bootstrap::new(|pipeline| {
            pipeline.add_last("lines", Lines::new())?;
            pipeline.add_last("print", on_read(|_, line| Ok(println!("{}", line.text()?))))
        });
        let channel = client.connect("localhost:7000").await?;
        channel.send("hello").await?;
        channel.closed().await
        })?;
        Ok::<(), std::io::Error>(())
    }
}

mod channel_context_line_97 {
    fn main() {
        use std::time::Duration;
        use loopwatch::channel::{Context, InboundHandler, Result};

        struct Login {
            done: bool,
        }

        impl InboundHandler for Login {
            fn added(&mut self, ctx: &Context<'_>) -> Result {
                ctx.schedule(Duration::from_secs(5), |ctx| {
                    let done = ctx.with_handler(|login: &mut Self| login.done);
                    if done == Some(true) { Ok(()) } else { Err("no login in 5 s".into()) }
                });
                Ok(())
            }
        }
    }
}

mod channel_embedded_line_23 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        use loopwatch::channel::{EmbeddedChannel, Lines};

        let mut channel = EmbeddedChannel::new(|pipeline| pipeline.add_last("lines", Lines::new()))?;
        channel.write_inbound("one\r\ntw")?;
        assert_eq!(channel.read_inbound().unwrap().text()?, "one");
        assert!(channel.read_inbound().is_none());
        channel.write_outbound("reply")?;
        assert_eq!(channel.outbound_bytes(), b"reply\n");
        Ok::<(), loopwatch::channel::Error>(())
    }
}

mod channel_handler_line_13 {
    fn main() {
        use loopwatch::channel::{Context, InboundHandler, Message, Result};

        struct Echo;

        impl InboundHandler for Echo {
            fn read(&mut self, ctx: &Context<'_>, message: Message<'_>) -> Result {
                ctx.write(message);
                Ok(())
            }

            fn read_complete(&mut self, ctx: &Context<'_>) -> Result {
                ctx.flush();
                Ok(())
            }
        }
    }
}

mod channel_handler_line_123 {
    fn main() {
        use loopwatch::channel::{Context, Message, OutboundHandler, Promise, Result};

        struct Shout;

        impl OutboundHandler for Shout {
            fn write(&mut self, ctx: &Context<'_>, message: Message<'_>, promise: Promise) -> Result {
                ctx.write_with(message.text()?.to_uppercase(), promise);
                Ok(())
            }
        }
    }
}

mod channel_handlers_closures_line_9 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        use loopwatch::channel::{EmbeddedChannel, on_read};

        let echo = on_read(|ctx, message| Ok(ctx.write(message)));
        let mut channel = EmbeddedChannel::new(|pipeline| pipeline.add_last("echo", echo))?;
        channel.write_inbound("ping")?;
        assert_eq!(channel.outbound_bytes(), b"ping");
        Ok::<(), loopwatch::channel::Error>(())
    }
}

mod channel_handlers_codec_line_25 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        use loopwatch::channel::{Codec, EmbeddedChannel, Message};
        use tokio_util::codec::LinesCodec;

        let codec = Codec::<_, String>::new(LinesCodec::new());
        let mut channel = EmbeddedChannel::new(|pipeline| pipeline.add_last("lines", codec))?;
        channel.write_inbound("ping\n")?;
        assert_eq!(channel.read_inbound().unwrap().take::<String>()?, "ping");
        channel.write_outbound(Message::value("pong".to_string()))?;
        assert_eq!(channel.outbound_bytes(), b"pong\n");
        Ok::<(), loopwatch::channel::Error>(())
    }
}

mod channel_handlers_decoder_line_17 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        use loopwatch::channel::{Context, Decoder, EmbeddedChannel, Message, Result};

        struct Pairs;

        impl Decoder for Pairs {
            fn decode<'a>(
                &mut self,
                _: &Context<'_>,
                input: &mut &'a [u8],
            ) -> Result<Option<Message<'a>>> {
                Ok(input.split_off(..2).map(Message::from))
            }
        }

        let mut channel = EmbeddedChannel::new(|pipeline| pipeline.add_last("pairs", Pairs))?;
        channel.write_inbound("a")?;
        channel.write_inbound("bc")?;
        assert_eq!(channel.read_inbound().unwrap().text()?, "ab");
        Ok::<(), loopwatch::channel::Error>(())
    }
}

mod channel_handlers_idle_line_13 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        use std::time::Duration;
        use loopwatch::channel::{EmbeddedChannel, ErrorKind, IdleTimeout};

        let timeout = IdleTimeout::reading(Duration::from_secs(60)).closing();
        let mut channel = EmbeddedChannel::new(|pipeline| pipeline.add_last("idle", timeout))?;
        channel.advance(Duration::from_secs(59))?;
        assert_eq!(channel.advance(Duration::from_secs(1)).unwrap_err().kind(), ErrorKind::TimedOut);
        assert!(channel.is_closed());
        Ok::<(), loopwatch::channel::Error>(())
    }
}

mod channel_handlers_length_field_line_18 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        use loopwatch::channel::{EmbeddedChannel, LengthField};

        let mut channel = EmbeddedChannel::new(|it| it.add_last("frames", LengthField::new(2)))?;
        channel.write_inbound(b"\0\x02hi")?;
        assert_eq!(channel.read_inbound().unwrap().text()?, "hi");
        channel.write_outbound("bye")?;
        assert_eq!(channel.outbound_bytes(), b"\0\x03bye");
        Ok::<(), loopwatch::channel::Error>(())
    }
}

mod channel_handlers_tls_line_28 {
    fn main() {
        use std::sync::Arc;
        use loopwatch::channel::{Lines, ServerBootstrap, Tls};

        fn server(config: Arc<rustls::ServerConfig>) -> ServerBootstrap {
            ServerBootstrap::new(move |pipeline| {
                pipeline.add_last("tls", Tls::server(config.clone())?)?;
                pipeline.add_last("lines", Lines::new())
            })
        }
    }
}

mod channel_message_line_16 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        use loopwatch::channel::Message;

        assert_eq!(Message::from("ping").text()?, "ping");
        assert_eq!(Message::value(7_u32).take::<u32>()?, 7);
        Ok::<(), loopwatch::channel::Error>(())
    }
}

mod channel_line_7 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        use loopwatch::channel::{Lines, ServerBootstrap, on_read};
        use loopwatch::net::TcpListener;

        let server = ServerBootstrap::new(|pipeline| {
            pipeline.add_last("lines", Lines::new())?;
            pipeline.add_last("shout", on_read(|ctx, line| Ok(ctx.write(line.text()?.to_uppercase()))))
        });
        loopwatch::Runtime::new()?.block_on(server.serve(TcpListener::bind("127.0.0.1:7000")?))?;
        Ok::<(), std::io::Error>(())
    }
}

mod channel_offload_line_30 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        use loopwatch::channel::{Lines, ServerBootstrap, on_pool};

        let files = loopwatch::pool::Pool::builder("files").threads(8).build()?;
        let server = ServerBootstrap::new(move |pipeline| {
            pipeline.add_last("lines", Lines::new())?;
            pipeline.add_last("load", on_pool(&files, |ctx, _request| {
                ctx.write(std::fs::read("/proc/loadavg")?);
                Ok(())
            }))
        });
        Ok::<(), std::io::Error>(())
    }
}

mod channel_options_line_7 {
    fn main() {
        let options = loopwatch::channel::Options::new().water_marks(128, 256).half_close(true);
        assert!(options.is_half_close());
    }
}

mod channel_pipeline_line_21 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        use loopwatch::channel::{EmbeddedChannel, IdleTimeout, Lines};
        use std::time::Duration;

        let channel = EmbeddedChannel::new(|pipeline| {
            pipeline.add_last("lines", Lines::new())?;
            pipeline.add_first("idle", IdleTimeout::reading(Duration::from_secs(60)))
        })?;
        assert_eq!(channel.pipeline().names(), ["idle", "lines"]);
        Ok::<(), loopwatch::channel::Error>(())
    }
}

mod channel_promise_line_18 {
    fn main() {
        let (promise, done) = loopwatch::channel::Promise::new();
        done.listen(|result| assert!(result.is_ok()));
        promise.succeed();
        assert!(done.is_done());
    }
}

mod channel_tasks_line_31 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        let runtime = loopwatch::Runtime::new()?;
        let sum = runtime.handle().loops()[0].execute(|| 2 + 2);
        assert_eq!(runtime.block_on(sum).unwrap(), 4);
        Ok::<(), loopwatch::Error>(())
    }
}

mod heartbeat_name_line_24 {
    fn main() {
        let checkout = loopwatch::HandlerName::new("POST /checkout");
        assert_eq!(checkout.as_str(), "POST /checkout");
    }
}

mod heartbeat_scope_line_22 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        loopwatch::Runtime::new()?.block_on(async {
        let total = loopwatch::named("POST /checkout", async { 2 + 2 }).await;
        assert_eq!(total, 4);
        });
        Ok::<(), loopwatch::Error>(())
    }
}

mod heartbeat_scope_line_97 {
    fn main() {
        async fn route(path: &str) {
            if path.starts_with("/orders/") {
                loopwatch::set_handler_name("GET /orders/{id}");
            }
        }
    }
}

mod heartbeat_scope_line_141 {
    fn main() {
        let hosts = loopwatch::expect_blocking("read once at start-up", || {
            std::fs::read_to_string("/etc/hosts")
        });
    }
}

mod http_client_line_29 {
    fn main() {
        async fn call() -> Result<(), Box<dyn std::error::Error>> {
        use http_body_util::BodyExt;

        let client = loopwatch::http::client::<String>();
        let response = client.get("http://localhost:8080/".parse()?).await?;
        let body = response.into_body().collect().await?.to_bytes();
        Ok(()) }
    }
}

mod http_naming_line_18 {
    fn main() {
        use axum::{Router, routing::get};

        let app: Router = Router::new()
            .route("/orders/{id}", get(|| async { "an order" }))
            .layer(loopwatch::http::NameLayer::by_route());
    }
}

mod http_server_line_34 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        let listener = loopwatch::net::TcpListener::bind("127.0.0.1:8080")?;
        loopwatch::Runtime::new()?.block_on(loopwatch::http::serve(listener, |_request| async {
            hyper::Response::new("hello\n".to_owned())
        }))?;
        Ok::<(), std::io::Error>(())
    }
}

mod http_server_line_58 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        use std::time::Duration;
        use loopwatch::net::{Shutdown, TcpListener};

        let server = loopwatch::http::Server::new(TcpListener::bind("127.0.0.1:8080")?)
            .shutdown(&Shutdown::on_signals(Duration::from_secs(20))?)
            .serve(|_request| async { hyper::Response::new("hello\n".to_owned()) });
        loopwatch::Runtime::new()?.block_on(server)?;
        Ok::<(), std::io::Error>(())
    }
}

mod http_server_line_172 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        let listener = loopwatch::net::TcpListener::bind("127.0.0.1:8080")?;
        use axum::extract::ConnectInfo;

        let server = loopwatch::http::Server::new(listener).extension(|peer| ConnectInfo(peer.address()));
        Ok::<(), std::io::Error>(())
    }
}

mod http_tower_line_21 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        let app = axum::Router::new().route("/", axum::routing::get(|| async { "hello\n" }));
        let listener = loopwatch::net::TcpListener::bind("127.0.0.1:8080")?;
        loopwatch::Runtime::new()?.block_on(loopwatch::http::serve_axum(listener, app))?;
        Ok::<(), std::io::Error>(())
    }
}

mod lib_line_3 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        let runtime = loopwatch::Runtime::new()?;
        runtime.block_on(async {
            // This is logged as a stall of "checkout", with its cause, file and line.
            let nap = async { std::thread::sleep(std::time::Duration::from_millis(50)) };
            loopwatch::spawn_named("checkout", nap).await
        })?;
        Ok::<(), Box<dyn std::error::Error>>(())
    }
}

mod net_datagram_line_33 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        use loopwatch::net::UdpSocket;

        let (server, client) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
        loopwatch::Runtime::new()?.block_on(async {
            client.send_to(b"ping", server.local_addr()?).await?;
            let (length, sender) = server.recv_from(&mut [0; 1500]).await?;
            assert_eq!((length, sender), (4, client.local_addr()?));
            std::io::Result::Ok(())
        })?;
        Ok::<(), std::io::Error>(())
    }
}

mod net_fd_line_16 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        use loopwatch::net::AsyncFd;

        let (reader, writer) = std::io::pipe()?;
        let (reader, writer) = (AsyncFd::new(reader)?, AsyncFd::new(writer)?);
        loopwatch::Runtime::new()?.block_on(async {
            writer.write(b"ping").await?;
            assert_eq!(reader.read(&mut [0; 16]).await?, 4);
            std::io::Result::Ok(())
        })?;
        Ok::<(), std::io::Error>(())
    }
}

mod net_resolve_line_30 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        loopwatch::Runtime::new()?.block_on(async {
        let addresses = loopwatch::net::lookup_host("localhost:5432").await?;
        assert!(addresses[0].ip().is_loopback());
        std::io::Result::Ok(())
        })?;
        Ok::<(), std::io::Error>(())
    }
}

mod net_shutdown_line_24 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        use std::time::Duration;
        use loopwatch::net::{Shutdown, TcpListener};

        let shutdown = Shutdown::new();
        let server = TcpListener::bind("127.0.0.1:0")?.serve_until(&shutdown, |stream, _| async move {
            let _ = stream.write_all(b"hello\n").await;
        });
        std::thread::spawn(move || shutdown.begin(Duration::from_secs(30)));
        loopwatch::Runtime::new()?.block_on(server)?;
        Ok::<(), std::io::Error>(())
    }
}

mod net_signal_line_42 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        use loopwatch::net::{Signal, Signals};

        let signals = Signals::new([Signal::HANGUP, Signal::TERMINATE])?;
        loopwatch::Runtime::new()?.block_on(async {
            while signals.recv().await? == Signal::HANGUP {
                println!("reloading");
            }
            std::io::Result::Ok(())
        })?;
        Ok::<(), std::io::Error>(())
    }
}

mod net_tcp_line_28 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        let listener = loopwatch::net::TcpListener::bind("127.0.0.1:7000")?;
        loopwatch::Runtime::new()?.block_on(listener.serve(|stream, _peer| async move {
            let _ = stream.write_all(b"hello\n").await;
        }))?;
        Ok::<(), std::io::Error>(())
    }
}

mod net_tcp_line_53 {
    fn main() {
        async fn connect() -> std::io::Result<()> {
        let stream = loopwatch::net::TcpStream::connect("localhost:5432").await?;
        Ok(()) }
    }
}

mod net_tls_line_15 {
    fn main() {
        async fn call(config: std::sync::Arc<rustls::ClientConfig>) -> std::io::Result<()> {
        use loopwatch::net::{TcpStream, TlsStream};

        let stream = TcpStream::connect("localhost:8443").await?;
        let mut stream = TlsStream::connect(stream, config, "localhost").await?;
        stream.write_all(b"hello\n").await?;
        stream.close().await
        }
    }
}

mod net_unix_line_27 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        loopwatch::Runtime::new()?.block_on(async {
        let (left, right) = loopwatch::net::UnixStream::pair()?;
        left.write_all(b"ping").await?;
        let mut message = [0; 4];
        right.read_exact(&mut message).await?;
        assert_eq!(&message, b"ping");
        Ok::<(), std::io::Error>(())
        })?;
        Ok::<(), std::io::Error>(())
    }
}

mod pool_default_line_34 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        loopwatch::Runtime::new()?.block_on(async {
        let hosts = loopwatch::spawn_blocking(|| std::fs::read_to_string("/etc/hosts")).await?;
        std::io::Result::Ok(())
        })?;
        Ok::<(), Box<dyn std::error::Error>>(())
    }
}

mod pool_formula_line_18 {
    fn main() {
        use std::time::Duration;
        let tenth = Duration::from_millis(100);
        assert_eq!(loopwatch::pool::formula::threads_for_cpus(4.0, tenth, tenth), Some(8));
    }
}

mod pool_formula_line_31 {
    fn main() {
        use std::time::Duration;
        assert_eq!(loopwatch::pool::formula::threads_for_demand(200.0, Duration::from_millis(250)), 50);
    }
}

mod pool_handle_line_95 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        let ledger = loopwatch::pool::Pool::builder("ledger").threads(4).build()?;
        let (sender, entries) = std::sync::mpsc::channel();
        for entry in 0..100 {
            let sender = sender.clone();
            ledger.spawn_ordered("account 7", move || sender.send(entry));
        }
        assert!(entries.iter().take(100).eq(0..100));
        Ok::<(), std::io::Error>(())
    }
}

mod pool_handle_line_127 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        let report = loopwatch::pool::Pool::builder("unused").build()?.report();
        assert_eq!(report.advice.threads, None);
        assert!(report.advice.explanation.starts_with("Too little data"));
        Ok::<(), std::io::Error>(())
    }
}

mod pool_job_line_54 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        loopwatch::Runtime::new()?.block_on(async {
        for line in 0..1000 {
            loopwatch::spawn_blocking(move || line * 2).queued().await;
        }
        });
        Ok::<(), loopwatch::Error>(())
    }
}

mod pool_line_3 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        use loopwatch::pool::Pool;

        let database = Pool::builder("database").threads(8).downstream_limit(20).build()?;
        loopwatch::Runtime::new()?.block_on(async {
            let rows = database.spawn(|| 2 + 2).await?;
            assert_eq!(rows, 4);
            std::io::Result::Ok(())
        })?;
        Ok::<(), Box<dyn std::error::Error>>(())
    }
}

mod runtime_handle_line_15 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        let runtime = loopwatch::Runtime::builder().loops(2).build()?;
        let handle = runtime.handle().clone();
        let task = std::thread::spawn(move || handle.spawn(async { 2 + 2 })).join().unwrap();
        assert_eq!(runtime.block_on(task).unwrap(), 4);
        Ok::<(), loopwatch::Error>(())
    }
}

mod runtime_spawn_line_12 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        loopwatch::Runtime::new()?.block_on(async {
        let shared = std::rc::Rc::new(2);
        let task = loopwatch::spawn(async move { *shared + 2 });
        assert_eq!(task.await.unwrap(), 4);
        });
        Ok::<(), loopwatch::Error>(())
    }
}

mod runtime_time_line_3 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        use std::time::Duration;
        use loopwatch::time::{sleep, timeout};

        loopwatch::Runtime::new()?.block_on(async {
        sleep(Duration::from_micros(300)).await;
        assert!(timeout(Duration::from_millis(1), sleep(Duration::MAX)).await.is_err());
        });
        Ok::<(), loopwatch::Error>(())
    }
}

mod testing_line_8 {
    fn main() {
        use std::time::Duration;

        let total = loopwatch::testing::run(Duration::from_millis(20), async { 2 + 2 });
        assert_eq!(total, 4);
    }
}

mod testing_line_15 {
    fn main() {
        use std::time::Duration;

        loopwatch::testing::run(Duration::from_millis(20), async {
            std::thread::sleep(Duration::from_millis(50));
        });
    }
}

mod testing_line_65 {
    fn main() {
        use std::time::Duration;

        loopwatch::testing::run_on_tokio(Duration::from_millis(20), async {
            tokio::time::sleep(Duration::from_millis(50)).await;
        });
    }
}

mod thread_line_16 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        let watch = loopwatch::Watch::builder().build()?;
        let thread = watch.register_thread()?;
        for _frame in 0..3 {
            thread.begin("physics");
            // ...
            thread.begin("draw");
            // ...
            thread.idle();
            std::thread::sleep(std::time::Duration::from_millis(16));
        }
        Ok::<(), loopwatch::Error>(())
    }
}

mod tokio_hooks_line_25 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        use std::time::Duration;

        let watch = loopwatch::Watch::builder().threshold(Duration::from_millis(25)).build()?;
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let watch = loopwatch::tokio::Hooks::new(watch)
            .on_thread_park(|| { /* flush a thread-local buffer, say */ })
            .install(&mut builder);
        let runtime = builder.build()?;
        watch.attach(runtime.handle());
        Ok::<(), std::io::Error>(())
    }
}

mod tokio_line_3 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let watch = loopwatch::tokio::watch(&mut builder)?;
        let runtime = builder.enable_all().build()?;
        watch.attach(runtime.handle());
        runtime.spawn(loopwatch::named("checkout", async {}));
        Ok::<(), std::io::Error>(())
    }
}

mod tokio_line_45 {
    #[tokio::main]
    async fn main() -> Result<(), loopwatch::Error> {
        loopwatch::tokio::watch_current()?;
        Ok(())
    }
}

mod watch_offline_line_20 {
    fn main() -> Result<(), impl std::fmt::Debug> {
        let report = loopwatch::record::Report::parse(br#"{"version": 1, "stalls": []}"#)?;
        assert!(report.stalls.is_empty());
        Ok::<(), std::io::Error>(())
    }
}
