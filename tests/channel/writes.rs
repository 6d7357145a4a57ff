//! Queueing, promises, water marks and closing.

use std::time::Duration;

use loopwatch::channel::*;

use crate::support::*;

fn bare(options: Options) -> EmbeddedChannel {
    EmbeddedChannel::with_options(options, |_| Ok(())).unwrap()
}

#[test]
fn write_queues_and_flush_sends() {
    let mut channel = bare(Options::new());
    channel.pipeline().write("a");
    channel.run().unwrap();
    assert_eq!(channel.outbound_bytes(), b"");
    channel.pipeline().flush();
    channel.pipeline().write("b");
    channel.run().unwrap();
    assert_eq!(channel.outbound_bytes(), b"a");
}

#[test]
fn promises_complete_in_order_when_the_peer_has_every_byte() {
    let (log, mut channel) = (Log::default(), bare(Options::new()));
    channel.set_peer_room(0).unwrap();
    for text in ["abc", "", "defg", "h"] {
        let log = log.clone();
        channel.pipeline().send(text).listen(move |result| log.push(format!("{text} {result:?}")));
    }
    channel.set_peer_room(2).unwrap();
    assert!(log.take().is_empty());
    channel.set_peer_room(4).unwrap();
    assert_eq!(log.take(), ["abc Ok(())", " Ok(())"]);
    channel.set_peer_room(2).unwrap();
    assert_eq!(log.take(), ["defg Ok(())", "h Ok(())"]);
}

#[test]
fn a_listener_can_send_the_next_piece_without_growing_the_stack() {
    fn send_from(channel: Channel, left: usize) {
        if left > 0 {
            let (promise, sent) = Promise::new();
            let next = channel.clone();
            sent.listen(move |_| send_from(next, left - 1));
            channel.write_with("x", promise);
            channel.flush();
        }
    }
    let mut channel = bare(Options::new());
    send_from(channel.channel(), 20_000);
    assert_eq!(channel.outbound_bytes().len(), 20_000);
}

#[test]
fn a_write_after_close_fails_at_once_and_a_second_close_succeeds() {
    let mut channel = bare(Options::new());
    let handle = channel.channel();
    let first = handle.close();
    assert_eq!(failure(&handle.send("late")), ErrorKind::Closed);
    let second = handle.close();
    channel.run().unwrap();
    assert!(succeeded(&first) && succeeded(&second) && succeeded(&handle.close()));
    assert!(succeeded(&channel.pipeline().close()));
    assert_eq!(failure(&handle.send("later")), ErrorKind::Closed);
    assert!(succeeded(&handle.closed()));
}

#[test]
fn water_marks_fire_on_changes_only() {
    let (log, mut channel) = (Log::default(), bare(Options::new().water_marks(128, 256)));
    channel.pipeline().add_last("log", log.inbound()).unwrap();
    channel.set_peer_room(0).unwrap();
    for (length, writable) in [(128, true), (2, true), (127, false), (1, false)] {
        channel.write_outbound(vec![0; length]).unwrap();
        assert_eq!(channel.pipeline().is_writable(), writable);
    }
    assert_eq!(log.take_with("writable"), ["log.writable false"]);
    let writable = channel.channel().writable();
    channel.set_peer_room(130).unwrap();
    assert_eq!(channel.pipeline().pending_bytes(), 128);
    assert!(!channel.channel().is_writable() && !writable.is_done());
    channel.set_peer_room(1).unwrap();
    assert!(channel.channel().is_writable() && succeeded(&writable));
    channel.set_peer_room(usize::MAX).unwrap();
    assert_eq!(log.take_with("writable"), ["log.writable true"]);
}

#[test]
fn the_default_water_marks_are_32_and_64_kib() {
    assert_eq!(Options::new(), Options::new().water_marks(32 << 10, 64 << 10));
}

#[test]
fn replies_already_written_are_sent_when_the_peer_half_closes() {
    let mut channel = EmbeddedChannel::new(line_echo).unwrap();
    channel.set_peer_room(0).unwrap();
    channel.write_inbound("one\ntwo").unwrap();
    channel.close_input().unwrap();
    assert!(!channel.is_closed());
    channel.set_peer_room(usize::MAX).unwrap();
    assert_eq!(channel.outbound_bytes(), b"one\ntwo\n");
    assert!(channel.is_closed());
}

#[test]
fn closing_waits_while_the_peer_makes_progress_and_no_longer() {
    let mut channel = bare(Options::new());
    channel.set_peer_room(0).unwrap();
    let (sent, closed) = (channel.pipeline().send("abc"), channel.channel().closed());
    channel.close().unwrap();
    channel.advance(29 * SECOND).unwrap();
    channel.set_peer_room(1).unwrap();
    channel.advance(29 * SECOND).unwrap();
    assert!(!channel.is_closed());
    channel.advance(SECOND).unwrap();
    assert_eq!((failure(&sent), failure(&closed)), (ErrorKind::Closed, ErrorKind::TimedOut));
}

#[test]
fn with_no_linger_closing_drops_what_the_peer_will_not_take() {
    let mut channel = bare(Options::new().linger(Duration::ZERO));
    channel.set_peer_room(0).unwrap();
    let sent = channel.pipeline().send("abc");
    channel.close().unwrap();
    assert_eq!(failure(&sent), ErrorKind::Closed);
}

#[test]
fn a_writer_that_ignores_writability_closes_the_channel_at_the_limit() {
    let mut channel = bare(Options::new().max_pending_bytes(1 << 20));
    channel.set_peer_room(0).unwrap();
    let sends: Vec<_> = (0..6).map(|_| channel.pipeline().send(vec![0; 256 << 10])).collect();
    assert_eq!(failure(&sends[5]), ErrorKind::Full);
    assert_eq!(channel.run().unwrap_err().kind(), ErrorKind::Full);
    assert_eq!(failure(&sends[0]), ErrorKind::Closed);
    assert_eq!(channel.pipeline().pending_bytes(), 0);
}

#[test]
fn one_message_may_be_larger_than_the_limit() {
    let mut channel = bare(Options::new().max_pending_bytes(1 << 20));
    channel.write_outbound(vec![0; 2 << 20]).unwrap();
    assert_eq!(channel.outbound_bytes().len(), 2 << 20);
}

#[test]
fn small_requests_with_large_replies_are_decoded_only_as_fast_as_the_peer_reads() {
    let mut channel = only(Lines::new());
    let amplifier = on_read(|ctx, _| {
        ctx.write(vec![b'x'; 99_999]);
        Ok(())
    });
    channel.pipeline().add_last("amplifier", amplifier).unwrap();
    channel.set_peer_room(0).unwrap();
    channel.write_inbound("\n".repeat(100)).unwrap();
    channel.close_input().unwrap();
    assert_eq!(channel.pipeline().pending_bytes(), 100_000);
    channel.set_peer_room(usize::MAX).unwrap();
    assert_eq!(channel.outbound_bytes().len(), 100 * 100_000);
    assert!(channel.is_closed());
}

#[test]
fn writes_that_are_not_yet_flushed_do_not_stop_the_input_that_will_flush_them() {
    struct Batches;
    impl InboundHandler for Batches {
        fn read(&mut self, ctx: &Context<'_>, line: Message<'_>) -> Result {
            if line.text()? == "commit" {
                ctx.flush()
            } else {
                ctx.write(&[0; 50_000])
            }
            Ok(())
        }
    }
    let mut channel = only(LineDecoder::default());
    channel.pipeline().add_last("batches", Batches).unwrap();
    channel.write_inbound("a\nb\nc\nd\n").unwrap();
    channel.write_inbound("commit\n").unwrap();
    assert_eq!(channel.outbound_bytes().len(), 200_000);
}
