//! Work that is always ready starves nobody.

use std::io::Write;
use std::time::Duration;

use loopwatch::time::{interval, sleep};
use loopwatch::{spawn, yield_now};

use crate::support::*;

/// Checks that timers, sockets and other threads are all heard beside `hog`.
fn starves_nobody(hog: impl Future<Output = ()> + 'static) {
    let (stream, mut peer) = connected();
    run(async {
        let hog = spawn(hog);
        sleep(ms(2)).await;
        beside(move || peer.write_all(b"x").unwrap()).await;
        stream.read_exact(&mut [0]).await.unwrap();
        assert!(!hog.is_finished());
    });
}

#[test]
fn a_task_that_wakes_itself_for_ever_starves_nobody() {
    starves_nobody(async {
        loop {
            yield_now().await;
        }
    });
}

#[test]
fn a_timer_of_no_delay_starves_nobody() {
    starves_nobody(async {
        loop {
            sleep(Duration::ZERO).await;
        }
    });
    starves_nobody(async {
        let mut ticks = interval(Duration::ZERO);
        loop {
            ticks.tick().await;
        }
    });
}

#[test]
fn an_endless_chain_of_spawns_starves_nobody() {
    starves_nobody(async {
        loop {
            spawn(async {}).await.unwrap();
        }
    });
}

#[test]
fn a_socket_that_is_always_ready_gives_up_the_loop() {
    let ((stream, peer), reads) = (connected(), Count::default());
    // At its end, a socket is ready for ever.
    drop(peer);
    run(async {
        let count = reads.clone();
        spawn(async move {
            while count.get() < 1_000_000 {
                stream.read(&mut [0]).await.unwrap();
                count.add();
            }
        });
        until(|| reads.get() > 0).await;
        let before = reads.get();
        yield_now().await;
        assert!((1..=128).contains(&(reads.get() - before)), "{before}, then {}", reads.get());
    });
}
