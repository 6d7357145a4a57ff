//! Where errors and panics go.

use loopwatch::channel::*;

use crate::support::*;

/// Fails or panics as each message says, and fails in its error hook if the error says so.
struct Faulty(Log);

impl InboundHandler for Faulty {
    fn read(&mut self, _: &Context<'_>, message: Message<'_>) -> Result {
        assert_ne!(message.text()?, "panic", "as asked");
        Err(message.text()?.into())
    }

    fn error(&mut self, ctx: &Context<'_>, error: Error) -> Result {
        self.0.note(ctx, &format!("error {:?}", error.kind()));
        if error.to_string() == "twice" {
            return Err(error);
        }
        ctx.fire_error(error);
        Ok(())
    }
}

struct Refuses;

impl OutboundHandler for Refuses {
    fn write(&mut self, ctx: &Context<'_>, message: Message<'_>, promise: Promise) -> Result {
        match message.text()? {
            "fail" => return Err("refused".into()),
            "panic" => panic!("as asked"),
            "drop" => {}
            _ => ctx.write_with(message, promise),
        }
        Ok(())
    }

    fn close(&mut self, _: &Context<'_>, _: Promise) -> Result {
        Err("will not close".into())
    }
}

fn faulty(log: &Log) -> EmbeddedChannel {
    let channel = only(Faulty(log.clone()));
    channel.pipeline().add_first("before", log.errors()).unwrap();
    channel.pipeline().add_last("after", log.errors()).unwrap();
    channel
}

#[test]
fn an_inbound_error_or_panic_goes_to_the_same_handler_and_then_onward() {
    let log = Log::default();
    let mut channel = faulty(&log);
    channel.write_inbound("fail").unwrap();
    channel.write_inbound("panic").unwrap();
    assert_eq!(log.take(), ["only.error Other", "Other", "only.error Panicked", "Panicked"]);
    assert!(!channel.is_closed());
}

#[test]
fn an_error_inside_the_error_hook_does_not_recurse() {
    let log = Log::default();
    faulty(&log).write_inbound("twice").unwrap();
    assert_eq!(log.take(), ["only.error Other", "Other"]);
}

#[test]
fn an_unhandled_error_closes_the_channel_after_the_earlier_replies() {
    let mut channel = only(Lines::new());
    let doubler = on_read(|ctx, line| {
        ctx.write((line.text()?.parse::<u32>().map_err(Error::other)? * 2).to_string());
        Ok(())
    });
    channel.pipeline().add_last("doubler", doubler).unwrap();
    let closed = channel.channel().closed();
    let error = channel.write_inbound("21\nx\n1\n").unwrap_err();
    assert!(error.downcast_ref::<std::num::ParseIntError>().is_some());
    assert_eq!(failure(&closed), ErrorKind::Other);
    assert_eq!(channel.outbound_bytes(), b"42\n");
}

#[test]
fn a_write_error_fails_that_promise_alone() {
    let log = Log::default();
    let mut channel = only(Refuses);
    channel.pipeline().add_last("errors", log.errors()).unwrap();
    let [a, failed, panicked, dropped, b] =
        ["a", "fail", "panic", "drop", "b"].map(|text| channel.pipeline().send(text));
    assert!(succeeded(&a) && succeeded(&b));
    assert_eq!(failure(&failed), ErrorKind::Other);
    assert_eq!(failure(&panicked), ErrorKind::Panicked);
    assert_eq!(failure(&dropped), ErrorKind::Abandoned);
    assert_eq!(channel.outbound_bytes(), b"ab");
    assert!(log.take().is_empty());
}

#[test]
fn a_write_error_with_no_promise_reaches_the_error_hooks() {
    let log = Log::default();
    let channel = only(Lines::new());
    channel.pipeline().add_last("errors", log.errors()).unwrap();
    channel.pipeline().write_value(7_u8);
    assert_eq!(log.take(), ["WrongType"]);
}

#[test]
fn a_close_hook_that_fails_does_not_keep_the_channel_open() {
    let mut channel = only(Refuses);
    assert_eq!(channel.close().unwrap_err().to_string(), "will not close");
    assert!(channel.is_closed());
}

#[test]
fn the_wrong_type_of_message_is_named() {
    let error = Message::value(7_u8).take::<String>().unwrap_err();
    assert_eq!(error.to_string(), "expected alloc::string::String, but the message is u8");
}

#[test]
fn a_listener_that_panics_spares_the_others() {
    let (log, (promise, done)) = (Log::default(), Promise::new());
    let heard = log.clone();
    done.listen(|_| panic!("as asked"));
    done.listen(move |result| heard.push(result.unwrap_err().to_string()));
    promise.clone().fail("first");
    promise.succeed();
    assert_eq!(log.take(), ["first"]);
    assert_eq!(failure(&done), ErrorKind::Other);
}
