//! A frozen copy of every Rust code block in the README and the manual of 0.1.0.

mod readme_line_24 {
    fn main() -> Result<(), Box<dyn std::error::Error>> {
        // The watch is on. While the program runs, the address serves /metrics, /api/stalls and a page.
        let runtime = loopwatch::Runtime::builder().listen("127.0.0.1:7117").build()?;
        runtime.block_on(async {
            let task = loopwatch::spawn_named("checkout", async {
                std::thread::sleep(std::time::Duration::from_millis(200));
            });
            Ok(task.await?)
        })
    }
}

mod channels_line_7 {
    use loopwatch::channel::{Lines, ServerBootstrap, on_read};
    use loopwatch::net::TcpListener;

    fn main() -> std::io::Result<()> {
        let server = ServerBootstrap::new(|pipeline| {
            pipeline.add_last("lines", Lines::new())?;
            pipeline.add_last("shout", on_read(|ctx, line| {
                ctx.write(line.text()?.to_uppercase());
                Ok(())
            }))
        });
        loopwatch::Runtime::new()?.block_on(server.serve(TcpListener::bind("127.0.0.1:7000")?))
    }
}

mod channels_line_177 {
    use std::time::Duration;

    use loopwatch::channel::{EmbeddedChannel, IdleTimeout, Lines, Result};

    fn main() -> Result {
        let mut channel = EmbeddedChannel::new(|pipeline| {
            pipeline.add_last("lines", Lines::new())?;
            pipeline.add_last("idle", IdleTimeout::reading(Duration::from_secs(60)).closing())
        })?;
        channel.write_inbound("one\r\ntw")?;
        assert_eq!(channel.read_inbound().unwrap().text()?, "one");
        channel.set_peer_room(0)?;                                   // the peer stops reading
        assert!(channel.advance(Duration::from_secs(60)).is_err());  // takes no real time
        Ok(())
    }
}

mod getting_started_line_31 {
    use loopwatch::net::TcpListener;

    fn main() -> std::io::Result<()> {
        let runtime = loopwatch::Runtime::new()?;
        let listener = TcpListener::bind("127.0.0.1:8080")?;
        runtime.block_on(loopwatch::http::serve(listener, |_request| async {
            loopwatch::set_handler_name("GET /price");
            hyper::Response::new(look_up_price())
        }))
    }

    fn look_up_price() -> String {
        std::thread::sleep(std::time::Duration::from_millis(80)); // as a blocking query would
        "9.99\n".to_owned()
    }
}

mod getting_started_line_69 {
    use loopwatch::net::TcpListener;

    fn main() -> std::io::Result<()> {
        let runtime = loopwatch::Runtime::new()?;
        let listener = TcpListener::bind("127.0.0.1:8080")?;
        runtime.block_on(loopwatch::http::serve(listener, |_request| async {
            loopwatch::set_handler_name("GET /price");
            let price = loopwatch::spawn_blocking(look_up_price).await; // the change
            hyper::Response::new(price.expect("it does not panic"))
        }))
    }

    fn look_up_price() -> String {
        std::thread::sleep(std::time::Duration::from_millis(80));
        "9.99\n".to_owned()
    }
}

mod getting_started_line_94 {
    #[tokio::main]
    async fn main() -> Result<(), loopwatch::Error> {
        loopwatch::tokio::watch_current()?;
        // Tasks that are spawned from here on are watched. The body of `main` is not.
        Ok(())
    }
}

mod http_line_10 {
    fn main() -> std::io::Result<()> {
        let listener = loopwatch::net::TcpListener::bind("127.0.0.1:8080")?;
        loopwatch::Runtime::new()?.block_on(loopwatch::http::serve(listener, |_request| async {
            hyper::Response::new("hello\n".to_owned())
        }))
    }
}

mod http_line_28 {
    fn main() {
        use loopwatch::http::Server;
        use loopwatch::net::{Shutdown, TcpListener};

        async fn serve(listener: TcpListener, tls: rustls::ServerConfig) -> std::io::Result<()> {
            Server::new(listener)
                .tls(tls)
                .shutdown(&Shutdown::on_signals(std::time::Duration::from_secs(20))?)
                .serve(|_request| async { hyper::Response::new("hello\n".to_owned()) })
                .await // or end with serve_axum(router), or serve_tower(service)
        }
    }
}

mod http_line_64 {
    fn main() -> std::io::Result<()> {
        let app = axum::Router::new().route("/", axum::routing::get(|| async { "hello\n" }));
        let listener = loopwatch::net::TcpListener::bind("127.0.0.1:8080")?;
        loopwatch::Runtime::new()?.block_on(loopwatch::http::serve_axum(listener, app))
    }
}

mod http_line_106 {
    fn main() {
        use loopwatch::net::TcpListener;
        use tonic::service::Routes;

        /// `routes` is such as `Routes::new(GreeterServer::new(greeter))`.
        async fn serve(listener: TcpListener, routes: Routes) -> std::io::Result<()> {
            loopwatch::http::serve_axum(listener, routes.into_axum_router()).await
        }
    }
}

mod http_line_122 {
    fn main() {
        use loopwatch::http::{Client, Connector, client_builder};

        /// For `GreeterClient::with_origin(transport(), "http://localhost:50051".parse()?)`.
        fn transport() -> Client<tonic::body::Body> {
            client_builder().http2_only(true).build(Connector::new())
        }
    }
}

mod http_line_133 {
    fn main() {
        use loopwatch::http::{Connector, client, client_builder};

        async fn call(tls: rustls::ClientConfig) -> Result<(), Box<dyn std::error::Error>> {
            let response = client::<String>().get("http://localhost:8080/".parse()?).await?;

            let secure = client_builder().build::<_, String>(Connector::new().tls(tls));
            let response = secure.get("https://localhost:8443/".parse()?).await?;
            Ok(())
        }
    }
}

mod http_line_163 {
    fn main() {
        async fn fetch(tokio: &tokio::runtime::Handle, url: String) -> reqwest::Result<String> {
            let page = tokio.spawn(async { reqwest::get(url).await?.text().await });
            page.await.expect("it does not panic")
        }
    }
}

mod operating_line_102 {
    fn main() {
        fn join(registry: &prometheus::Registry) -> Result<loopwatch::Runtime, Box<dyn std::error::Error>> {
            // loopwatch's metrics wherever the application serves its registry.
            registry.register(Box::new(loopwatch::Metrics::new()))?;
            // The application's metrics on loopwatch's endpoint.
            Ok(loopwatch::Runtime::builder().serve_registry(registry.clone()).build()?)
        }
    }
}

mod pool_sizing_line_47 {
    fn main() {
        use loopwatch::pool::Pool;

        fn database_pool() -> std::io::Result<Pool> {
            Pool::builder("database").follow_advice(2..=64).build()
        }
    }
}

mod pools_line_6 {
    fn main() {
        use loopwatch::pool::Pool;

        async fn work() -> Result<(), Box<dyn std::error::Error>> {
            // On the pool named "default":
            let hosts = loopwatch::spawn_blocking(|| std::fs::read_to_string("/etc/hosts")).await??;

            // On a pool of its own, whose floods delay no other:
            let disk = Pool::builder("disk").threads(16).build()?;
            let ledger = disk.spawn(|| std::fs::read("ledger")).await??;
            disk.spawn_ordered("account 7", || std::fs::write("7.txt", "paid")).await??;
            Ok(())
        }
    }
}

mod pools_line_73 {
    fn main() {
        async fn remove_all(pool: &loopwatch::pool::Pool, files: Vec<std::path::PathBuf>) {
            for file in files {
                pool.spawn(move || std::fs::remove_file(file)).queued().await;
            }
        }
    }
}

mod pools_line_87 {
    fn main() {
        use loopwatch::channel::{Lines, Pipeline, Result, on_pool};

        fn set_up(pipeline: &Pipeline<'_>, database: &loopwatch::pool::Pool) -> Result {
            pipeline.add_last("lines", Lines::new())?;
            pipeline.add_last("lookup", on_pool(database, |ctx, line| {
                std::thread::sleep(std::time::Duration::from_millis(50)); // as a query would
                ctx.write(format!("no row for {}", line.text()?));
                Ok(())
            }))
        }
    }
}

mod runtime_line_6 {
    use loopwatch::net::TcpListener;

    fn main() -> std::io::Result<()> {
        let listener = TcpListener::bind("127.0.0.1:7000")?;
        loopwatch::Runtime::new()?.block_on(listener.serve(|stream, _peer| async move {
            let mut buffer = [0; 1024];
            while let Ok(count @ 1..) = stream.read(&mut buffer).await {
                if stream.write_all(&buffer[..count]).await.is_err() {
                    break;
                }
            }
        }))
    }
}

mod runtime_line_102 {
    fn main() {
        use loopwatch::net::{Shutdown, TcpListener};

        async fn greet_until_told_to_stop(listener: TcpListener) -> std::io::Result<()> {
            let shutdown = Shutdown::on_signals(std::time::Duration::from_secs(20))?; // SIGTERM or Ctrl-C
            let serving = listener.serve_until(&shutdown, |stream, _peer| async move {
                let _ = stream.write_all(b"hello\n").await;
            });
            serving.await
        }
    }
}

mod stalls_line_78 {
    fn main() {
        async fn route(request: impl Future<Output = ()>) {
            loopwatch::named("GET /orders", request).await;    // names one future, on any watched thread
            loopwatch::set_handler_name("GET /orders/{id}");   // renames the innermost named future, or the task
        }
    }
}

mod stalls_line_90 {
    use std::time::Duration;

    fn main() -> Result<(), loopwatch::Error> {
        let runtime = loopwatch::Runtime::builder()
            .on_stall_start(|stall| eprintln!("began: {stall}"))   // on a thread of their own
            .on_stall_end(|stall| eprintln!("ended: {stall}"))
            .abort_after(Duration::from_secs(60))                  // writes the stack, then aborts
            .build()?;
        runtime.watch().set_threshold(Duration::from_millis(25))?;
        runtime.block_on(async {
            let model = loopwatch::expect_blocking("loaded once", || std::fs::read("model.bin"));
        });
        Ok(())
    }
}

mod testing_line_6 {
    use std::time::Duration;

    async fn checkout() {
        loopwatch::time::sleep(Duration::from_millis(50)).await; // std::thread::sleep would fail it
    }

    fn checkout_never_blocks() {
        loopwatch::testing::run(Duration::from_millis(20), checkout());
    }
}

mod tokio_line_10 {
    fn main() -> std::io::Result<()> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let watch = loopwatch::tokio::watch(&mut builder)?;
        let runtime = builder.enable_all().build()?;
        watch.attach(runtime.handle());
        runtime.block_on(async { /* the service */ });
        Ok(())
    }
}

mod tokio_line_68 {
    fn main() {
        use loopwatch::tokio::{Hooks, TokioWatch};

        fn watch(builder: &mut tokio::runtime::Builder) -> Result<TokioWatch, loopwatch::Error> {
            let watch = loopwatch::Watch::builder().listen("127.0.0.1:7117").build()?;
            Ok(Hooks::new(watch).on_thread_park(|| { /* your own */ }).install(builder))
        }
    }
}

mod tokio_line_82 {
    #[tokio::main]
    async fn main() -> Result<(), loopwatch::Error> {
        loopwatch::tokio::watch_current()?;
        Ok(())
    }
}

mod tokio_line_165 {
    fn main() {
        fn run(mut poll: mio::Poll, handle: impl Fn(&mio::event::Event)) -> std::io::Result<()> {
            let watch = loopwatch::Watch::builder().build()?;
            let thread = watch.register_thread()?;      // watched until this is dropped
            let mut events = mio::Events::with_capacity(256);
            loop {
                thread.idle();                          // before every wait
                poll.poll(&mut events, None)?;
                for event in &events {
                    thread.begin("echo");               // also ends the handler before it
                    handle(event);
                    thread.end();                       // what follows is "(event loop)"
                }
            }
        }
    }
}
