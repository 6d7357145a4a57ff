//! The order in which events fire, and where they go.

use loopwatch::channel::*;

use crate::support::*;

#[test]
fn lifecycle_events_come_in_order_and_removal_runs_from_tail_to_head() {
    let log = Log::default();
    let mut channel = EmbeddedChannel::new(|pipeline| {
        pipeline.add_last("a", log.inbound())?;
        pipeline.add_last("b", log.inbound())
    })
    .unwrap();
    channel.write_inbound("1").unwrap();
    channel.write_inbound("2").unwrap();
    channel.close().unwrap();
    let hooks =
        "added,registered,active,read 1,read_complete,read 2,read_complete,inactive,unregistered";
    let mut expected: Vec<_> =
        hooks.split(',').flat_map(|hook| [format!("a.{hook}"), format!("b.{hook}")]).collect();
    expected.extend(["b.removed".into(), "a.removed".into()]);
    assert_eq!(log.take(), expected);
}

#[test]
fn inactive_never_fires_inside_the_handler_that_closed() {
    let log = Log::default();
    let seen = log.clone();
    let closer = on_read(move |ctx, _| {
        ctx.close();
        ctx.abort();
        seen.push("inactive cannot come before this");
        Ok(())
    });
    let mut channel = only(closer);
    channel.pipeline().add_last("after", log.inbound()).unwrap();
    channel.pipeline().fire_read("bye");
    assert!(!channel.is_closed());
    channel.run().unwrap();
    assert_eq!(log.take_with("inactive"), ["inactive cannot come before this", "after.inactive"]);
}

#[test]
fn outbound_starts_at_the_tail_on_a_channel_and_at_the_previous_handler_on_a_context() {
    let log = Log::default();
    let writer = on_read(|ctx, _| {
        ctx.write("context");
        ctx.channel().write("channel");
        Ok(())
    });
    let mut channel = EmbeddedChannel::new(|pipeline| {
        pipeline.add_last("a", log.outbound())?;
        pipeline.add_last("b", log.outbound())?;
        pipeline.add_last("writer", writer)?;
        pipeline.add_last("c", log.outbound())
    })
    .unwrap();
    channel.write_inbound("go").unwrap();
    assert_eq!(
        log.take_with("write").join(", "),
        "b.write context, a.write context, c.write channel, b.write channel, a.write channel"
    );
    assert_eq!(channel.outbound_bytes(), b"contextchannel");
}

#[test]
fn an_event_for_a_running_handler_waits_in_order_until_it_returns() {
    let log = Log::default();
    let seen = log.clone();
    let mut channel = only(on_read(move |ctx, message| {
        seen.push(format!("enter {}", message.text()?));
        if message.text()? == "0" {
            ctx.pipeline().fire_read("1");
            ctx.pipeline().fire_read("2");
        }
        seen.push("leave");
        Ok(())
    }));
    channel.write_inbound("0").unwrap();
    assert_eq!(log.take(), ["enter 0", "leave", "enter 1", "leave", "enter 2", "leave"]);
}

struct Both(Log);

impl InboundHandler for Both {
    fn read(&mut self, ctx: &Context<'_>, message: Message<'_>) -> Result {
        ctx.fire_read(message);
        self.0.push("read returns");
        Ok(())
    }
}

impl OutboundHandler for Both {
    fn write(&mut self, ctx: &Context<'_>, message: Message<'_>, promise: Promise) -> Result {
        self.0.push("write");
        ctx.write_with(message, promise);
        Ok(())
    }
}

#[test]
fn a_reply_waits_for_a_duplex_handler_and_passes_a_combined_one() {
    let log = Log::default();
    let both = || Both(log.clone());
    for (handler, expected) in [
        (Handler::duplex(both()), ["read returns", "write"]),
        (Handler::combined(both(), both()), ["write", "read returns"]),
    ] {
        let mut channel = only(handler);
        channel.pipeline().add_last("echo", echo()).unwrap();
        channel.write_inbound("ping").unwrap();
        assert_eq!(log.take(), expected);
        assert_eq!(channel.outbound_bytes(), b"ping");
    }
}

#[test]
fn writes_that_wait_at_a_handler_count_towards_the_water_marks() {
    let mut channel = only(Handler::duplex(Both(Log::default())));
    let filler = on_read(|ctx, _| {
        while ctx.is_writable() {
            ctx.write(&[0; 1024]);
        }
        Ok(())
    });
    channel.pipeline().add_last("filler", filler).unwrap();
    channel.write_inbound("go").unwrap();
    assert_eq!(channel.outbound_bytes().len(), 65 << 10);
    assert_eq!(channel.pipeline().pending_bytes(), 0);
}

#[test]
fn a_value_that_was_lent_survives_waiting_in_a_queue() {
    let mut channel = only(on_read(|ctx, message| {
        match message.downcast::<Vec<u32>>() {
            Ok(numbers) => ctx.fire_value(numbers.iter().sum::<u32>()),
            Err(_) => ctx.pipeline().fire_value(vec![1_u32, 2, 3]),
        }
        Ok(())
    }));
    channel.write_inbound("go").unwrap();
    assert_eq!(channel.read_inbound().unwrap().take::<u32>().unwrap(), 6);
}

#[test]
fn with_auto_read_off_one_read_gives_one_batch() {
    let options = Options::new().auto_read(false);
    let mut channel = EmbeddedChannel::with_options(options, |_| Ok(())).unwrap();
    ["a", "b", "c"].into_iter().for_each(|it| channel.write_inbound(it).unwrap());
    assert!(texts(&mut channel).is_empty());
    channel.pipeline().read();
    channel.run().unwrap();
    assert_eq!(texts(&mut channel), ["a"]);
    channel.pipeline().set_auto_read(true);
    channel.run().unwrap();
    assert_eq!(texts(&mut channel), ["b", "c"]);
}

#[test]
fn with_auto_read_off_a_decoder_reads_on_until_it_has_a_frame() {
    let options = Options::new().auto_read(false);
    let mut channel =
        EmbeddedChannel::with_options(options, |it| it.add_last("lines", Lines::new())).unwrap();
    ["o", "n", "e\nt", "wo\n"].into_iter().for_each(|it| channel.write_inbound(it).unwrap());
    channel.pipeline().read();
    channel.run().unwrap();
    assert_eq!(texts(&mut channel), ["one"]);
}

#[test]
fn a_handler_pauses_reads_between_frames_until_it_resumes_or_is_removed() {
    let mut channel = only(Lines::new());
    let one_at_a_time = on_read(|ctx, line| {
        ctx.pause_reads(true);
        ctx.fire_read(line);
        Ok(())
    });
    channel.pipeline().add_last("gate", one_at_a_time).unwrap();
    channel.write_inbound("1\n2\n3\n").unwrap();
    channel.write_inbound("4\n").unwrap();
    assert_eq!(texts(&mut channel), ["1"]);
    channel.pipeline().with_context("gate", |ctx| ctx.pause_reads(false)).unwrap();
    channel.run().unwrap();
    assert_eq!(texts(&mut channel), ["2"]);
    channel.pipeline().remove("gate").unwrap();
    channel.run().unwrap();
    assert_eq!(texts(&mut channel), ["3", "4"]);
}

#[test]
fn no_frame_is_delivered_after_a_handler_has_closed() {
    let mut channel = only(Lines::new());
    let auth = on_read(|ctx, line| {
        if line.text()? == "wrong password" {
            ctx.close();
        }
        ctx.fire_read(line);
        Ok(())
    });
    channel.pipeline().add_last("auth", auth).unwrap();
    channel.write_inbound("wrong password\ndelete everything\n").unwrap();
    assert_eq!(texts(&mut channel), ["wrong password"]);
}

#[test]
fn deregistering_fires_unregistered_once_and_stops_reading() {
    let log = Log::default();
    let mut channel = only(log.inbound());
    log.take();
    let done = channel.pipeline().deregister();
    channel.write_inbound("unread").unwrap();
    assert!(succeeded(&done));
    channel.write_outbound("still open").unwrap();
    let disconnected = channel.pipeline().disconnect();
    channel.run().unwrap();
    assert!(succeeded(&disconnected));
    assert_eq!(log.take(), ["only.unregistered", "only.inactive", "only.removed"]);
}

#[test]
fn dropping_a_channel_still_fires_its_last_events() {
    let log = Log::default();
    let channel = only(log.inbound());
    log.take();
    drop(channel);
    assert_eq!(log.take(), ["only.inactive", "only.unregistered", "only.removed"]);
}
