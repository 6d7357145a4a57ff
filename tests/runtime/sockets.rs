//! The hazards of edge-triggered epoll.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use loopwatch::net::{AsyncFd, TcpStream};
use loopwatch::spawn;
use loopwatch::time::sleep;

use crate::support::*;

#[test]
fn out_of_descriptors_accepting_pauses_without_spinning_and_resumes() {
    in_own_process(|| {
        let ((listener, address), runtime) = (listen(), runtime(1));
        run_on(&runtime, async {
            spawn(listener.serve(|stream, _| echo(stream)));
            let early = TcpStream::connect(address).await.unwrap();
            ping(&early).await;
            let late = TcpStream::from_std(std::net::TcpStream::connect(address).unwrap()).unwrap();
            // Opening the figures of CPU time takes a descriptor, so the shortage lies between.
            let used = cpu_time_of(without_descriptors(async {
                sleep(ms(300)).await;
                ping(&early).await;
                assert!(stays_pending(late.read(&mut [0])).await);
                late.write_all(b"x").await.unwrap();
                assert!(stays_pending(late.read(&mut [0])).await);
            }));
            assert!(used.await < ms(50));
            late.read_exact(&mut [0]).await.unwrap();
        });
    });
}

#[test]
fn while_reading_is_paused_nothing_spins_and_then_every_byte_and_the_end_arrive() {
    let (stream, mut peer) = connected();
    run(async {
        assert!(stays_pending(stream.read(&mut [0])).await);
        let sending = std::thread::spawn(move || peer.write_all(&noise(150 << 10)).unwrap());
        assert!(cpu_time_of(sleep(ms(300))).await < ms(50));
        assert!(read_to_end(&stream).await == noise(150 << 10));
        sending.join().unwrap();
    });
}

#[test]
fn a_short_read_does_not_hide_an_end_that_came_in_the_same_event() {
    let (stream, mut peer) = connected();
    run(async {
        assert!(stays_pending(stream.read(&mut [0])).await);
        peer.write_all(b"last words").unwrap();
        peer.shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(read_to_end(&stream).await, b"last words");
    });
}

#[test]
fn a_short_read_does_not_hide_what_follows_urgent_data() {
    let (stream, mut peer) = connected();
    run(async {
        assert!(stays_pending(stream.read(&mut [0])).await);
        peer.write_all(b"before").unwrap();
        socket2::SockRef::from(&peer).send_out_of_band(b"!").unwrap();
        peer.write_all(b"after").unwrap();
        let (mut all, mut buffer) = (Vec::<u8>::new(), [0; 64]);
        while all != b"beforeafter" {
            let count = stream.read(&mut buffer).await.unwrap();
            all.extend(&buffer[..count]);
        }
    });
}

#[test]
fn a_descriptor_that_takes_a_closed_ones_number_gets_no_stale_event() {
    type Pipe = AsyncFd<std::io::PipeReader>;
    thread_local! {
        static VICTIM: RefCell<Option<Pipe>> = const { RefCell::new(None) };
        static WRITERS: RefCell<Vec<std::io::PipeWriter>> = const { RefCell::new(Vec::new()) };
    }
    /// An empty pipe that has joined the loop, and whose reads are counted.
    fn waiting_pipe(waker: &Waker, tries: &Count) -> (Pipe, std::io::PipeWriter) {
        let (reader, writer) = std::io::pipe().unwrap();
        let reader = AsyncFd::new(reader).unwrap();
        let read = |mut pipe: &std::io::PipeReader| (tries.add(), pipe.read(&mut [0])).1;
        assert!(reader.poll_read_with(&Context::from_waker(waker), read).is_pending());
        (reader, writer)
    }
    struct Woken(Count);
    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.add();
        }
    }
    /// A waker runs between two events of one batch, which is the only place for this hazard.
    struct Swap(Waker, Count);
    impl Wake for Swap {
        fn wake(self: Arc<Self>) {
            let number = VICTIM.take().unwrap().as_fd().as_raw_fd();
            let (heir, writer) = waiting_pipe(&self.0, &Count::default());
            assert_eq!(heir.as_fd().as_raw_fd(), number);
            VICTIM.set(Some(heir));
            WRITERS.with_borrow_mut(|writers| writers.push(writer));
            self.1.add();
        }
    }
    in_own_process(|| {
        let (stale, swapped, tries) = (Count::default(), Count::default(), Count::default());
        let swap = Swap(Arc::new(Woken(stale.clone())).into(), swapped.clone());
        // The watch's threads open and close files as they start, which would change the number.
        let runtime = loopwatch::Runtime::builder().loops(1).watch(false).build().unwrap();
        run_on(&runtime, async {
            let (_trigger, mut first) = waiting_pipe(&Arc::new(swap).into(), &tries);
            let (victim, mut second) = waiting_pipe(Waker::noop(), &tries);
            VICTIM.set(Some(victim));
            first.write_all(b"x").unwrap();
            second.write_all(b"x").unwrap();
            until(|| swapped.get() == 1).await;
            assert_eq!(stale.get(), 0);
            VICTIM.take();
        });
    });
}

#[test]
fn a_socket_passes_from_a_task_that_gave_up_to_another() {
    let (stream, mut peer) = connected();
    let stream = Rc::new(stream);
    run(async {
        assert!(stays_pending(stream.read(&mut [0])).await);
        let mut heir = spawn(async move { poll_fn(|cx| stream.poll_read(cx, &mut [0])).await });
        assert!(stays_pending(&mut heir).await);
        peer.write_all(b"x").unwrap();
        assert_eq!(heir.await.unwrap().unwrap(), 1);
    });
}

#[test]
fn eight_connections_over_four_loops_give_two_each() {
    let (listener, address) = listen();
    run_on(&runtime(4), async {
        spawn(listener.serve(|stream, _| async move {
            stream.write_all(&[loop_index() as u8]).await.unwrap();
        }));
        // A loop that the machine starves counts as stalled and is passed over, so try until none is.
        loop {
            let mut places = Vec::new();
            for _ in 0..8 {
                places.extend(read_to_end(&TcpStream::connect(address).await.unwrap()).await);
            }
            places.sort();
            if places == [0, 0, 1, 1, 2, 2, 3, 3] {
                break;
            }
        }
    });
}

#[test]
fn a_stalled_loop_is_given_no_connections_while_others_are_free() {
    let ((listener, address), runtime) = (listen(), runtime(3));
    let (stalled, (_release, released)) = (Count::default(), std::sync::mpsc::channel::<()>());
    run_on(&runtime, async {
        spawn(listener.serve(|stream, _| echo(stream)));
        ping(&TcpStream::connect(address).await.unwrap()).await;
        let count = stalled.clone();
        runtime.handle().loops()[1].spawn(async move { (count.add(), released.recv()) });
        until(|| stalled.get() == 1).await;
        sleep(ms(50)).await;
        // One that went to the stalled loop would never be answered.
        for _ in 0..12 {
            ping(&TcpStream::connect(address).await.unwrap()).await;
        }
    });
}
