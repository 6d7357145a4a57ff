//! What the watch makes of the runtime's own work. A process's stalls are shared, so each test has
//! its own.

use loopwatch::net::TcpStream;
use loopwatch::{set_handler_name, spawn, spawn_named, yield_now};

use crate::support::*;

#[test]
fn a_task_is_named_as_given_or_by_where_it_was_spawned() {
    in_own_process(|| {
        let (runtime, handlers) = watched();
        let line = run_on(&runtime, async {
            spawn_named("checkout", async { stall() }).await.unwrap();
            let renamed = async { (set_handler_name("renamed"), yield_now().await, stall()) };
            spawn(renamed).await.unwrap();
            (spawn(async { stall() }).await, line!()).1
        });
        for name in ["checkout", "renamed", &format!("{}:{line}", file!())] {
            assert_eq!(handlers.recv_timeout(TEST_TIMEOUT).unwrap(), name);
        }
    });
}

#[test]
fn opening_ten_thousand_sockets_makes_no_stall_of_ours() {
    let table_size = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        status.lines().find(|line| line.starts_with("FDSize:")).unwrap().to_owned()
    };
    in_own_process(|| {
        limit_descriptors(10_200);
        let (runtime, (listener, address)) = (runtime(1), listen());
        let before = table_size();
        let _clients = run_on(&runtime, async {
            spawn(listener.serve(|stream, _| async move {
                let _ = stream.write_all(b"x").await;
                let _ = stream.read(&mut [0]).await;
            }));
            let mut clients = Vec::new();
            for _ in 0..5_000 {
                clients.push(TcpStream::connect(address).await.unwrap());
                clients.last().unwrap().read_exact(&mut [0]).await.unwrap();
            }
            clients
        });
        assert_eq!(table_size(), before, "growing the table blocks whoever opens a socket");
        // A busy machine may starve the loop, but cannot make it sleep.
        let stalls = runtime.watch().report().stalls;
        let is_ours = |it: &&std::sync::Arc<loopwatch::record::Stall>| {
            it.syscall.is_some() && it.time.blocked > 0.01
        };
        assert_eq!(stalls.iter().find(is_ours).map(|stall| format!("{stall:?}")), None);
        // The same check finds a loop that does block.
        run_on(&runtime, async { std::thread::sleep(ms(300)) });
        assert!(runtime.watch().report().stalls.iter().any(|stall| is_ours(&stall)));
    });
}
