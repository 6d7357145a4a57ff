//! Changing a pipeline while it is live.

use std::cell::RefCell;
use std::rc::Rc;

use loopwatch::channel::*;

use crate::support::*;

#[test]
fn a_handler_added_downstream_during_an_event_sees_that_event() {
    let log = Log::default();
    let late = log.clone();
    let mut channel = only(on_read(move |ctx, message| {
        ctx.pipeline().add_last("late", late.inbound())?;
        ctx.fire_read(message);
        Ok(())
    }));
    channel.write_inbound("x").unwrap();
    assert_eq!(log.take(), ["late.added", "late.read x", "late.read_complete"]);
}

#[test]
fn replace_runs_the_new_added_before_the_old_removed() {
    let log = Log::default();
    let channel = only(log.inbound());
    log.take();
    channel.pipeline().replace("only", "new", log.inbound()).unwrap();
    assert_eq!(log.take(), ["new.added", "only.removed"]);
    channel.pipeline().replace("new", "new", Lines::new()).unwrap();
    assert_eq!(channel.pipeline().names(), ["new"]);
}

#[test]
fn a_duplicate_or_unknown_name_is_an_error_that_changes_nothing() {
    let channel = EmbeddedChannel::new(line_echo).unwrap();
    let pipeline = channel.pipeline();
    for result in [pipeline.add_first("echo", echo()), pipeline.replace("lines", "echo", echo())] {
        let error = result.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DuplicateName);
        assert!(error.to_string().contains("\"echo\""), "{error}");
    }
    for result in [
        pipeline.remove("nope"),
        pipeline.replace("nope", "x", echo()),
        pipeline.add_before("nope", "x", echo()),
        pipeline.add_after("nope", "x", echo()),
    ] {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::UnknownName);
    }
    assert_eq!(pipeline.names(), ["lines", "echo"]);
}

#[test]
fn nested_initialisers_leave_their_handlers_in_order() {
    let channel = only(initializer(|pipeline| {
        pipeline.add_last("1", echo())?;
        let nested = initializer(|pipeline| {
            pipeline.add_last("2", echo())?;
            pipeline.add_last("3", echo())
        });
        pipeline.add_last("nested", nested)?;
        pipeline.add_last("4", echo())
    }));
    assert_eq!(channel.pipeline().names(), ["1", "2", "3", "4"]);
}

#[test]
fn an_initialiser_that_fails_closes_the_channel() {
    let mut channel = EmbeddedChannel::new(line_echo).unwrap();
    let added = channel.pipeline().add_last("init", initializer(|_| Err("no keys".into())));
    assert_eq!(added.unwrap_err().to_string(), "no keys");
    channel.run().unwrap();
    assert!(channel.is_closed());
}

#[test]
fn a_pipeline_that_fails_to_build_never_becomes_active() {
    let log = Log::default();
    let result = EmbeddedChannel::new(|pipeline| {
        pipeline.add_last("a", log.inbound())?;
        panic!("no keys")
    });
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Panicked);
    assert_eq!(log.take(), ["a.added", "a.removed"]);
}

#[test]
fn a_handler_whose_added_fails_is_removed() {
    struct Refuses;
    impl InboundHandler for Refuses {
        fn added(&mut self, _: &Context<'_>) -> Result {
            Err("not here".into())
        }
    }
    let channel = only(echo());
    assert!(channel.pipeline().add_first("refuses", Refuses).is_err());
    assert_eq!(channel.pipeline().names(), ["only"]);
}

#[test]
fn a_decoder_that_removes_itself_passes_on_the_bytes_it_did_not_use() {
    struct FourBytes(usize);
    impl Decoder for FourBytes {
        fn decode<'a>(
            &mut self,
            ctx: &Context<'_>,
            input: &mut &'a [u8],
        ) -> Result<Option<Message<'a>>> {
            self.0 += 1;
            if self.0 == 4 {
                ctx.remove();
            }
            Ok(input.split_off_first().map(|&byte| Message::value(byte)))
        }
    }
    let mut channel = only(FourBytes(0));
    channel.write_inbound(&[1, 2, 3, 4, 5]).unwrap();
    for expected in 1..=4 {
        assert_eq!(channel.read_inbound().unwrap().take::<u8>().unwrap(), expected);
    }
    assert_eq!(frames(&mut channel), [[5]]);
}

#[test]
fn switching_protocol_in_the_middle_of_a_read_loses_no_byte() {
    for seed in 0..50 {
        let mut channel = only(Lines::new());
        let upgrade = on_read(|ctx, line| {
            assert_eq!(line.text()?, "UPGRADE");
            ctx.write_and_flush("OK");
            ctx.remove();
            ctx.pipeline().replace("only", "frames", LengthField::new(1))
        });
        channel.pipeline().add_last("upgrade", upgrade).unwrap();
        feed(&mut channel, &mut fastrand::Rng::with_seed(seed), b"UPGRADE\n\x03a\nb\x01c");
        assert_eq!(texts(&mut channel), ["a\nb", "c"], "seed {seed}");
        channel.write_outbound("d").unwrap();
        assert_eq!(channel.outbound_bytes(), b"OK\n\x01d");
    }
}

/// The pipeline as it should be: each handler's name, and whether it is inbound and outbound.
struct Model {
    random: fastrand::Rng,
    handlers: Vec<(String, bool, bool)>,
    made: usize,
    log: Log,
}

/// Signs each message, and edits the pipeline from inside the hook when a message says so.
struct Signer(Rc<RefCell<Model>>);

impl InboundHandler for Signer {
    fn read(&mut self, ctx: &Context<'_>, message: Message<'_>) -> Result {
        if message.text()?.starts_with("edit") {
            edit(&self.0, &ctx.pipeline());
        }
        ctx.fire_read(format!("{} {}", message.text()?, ctx.name()));
        Ok(())
    }

    fn removed(&mut self, ctx: &Context<'_>) -> Result {
        self.0.borrow().log.push(ctx.name());
        Ok(())
    }
}

impl OutboundHandler for Signer {
    fn write(&mut self, ctx: &Context<'_>, message: Message<'_>, promise: Promise) -> Result {
        ctx.write_with(format!("{} {}", message.text()?, ctx.name()), promise);
        Ok(())
    }
}

fn edit(shared: &Rc<RefCell<Model>>, pipeline: &Pipeline<'_>) {
    let (signer, mut model) = (|| Signer(shared.clone()), shared.borrow_mut());
    let (count, shape) = (model.handlers.len(), model.random.u8(0..4));
    let handler = match shape {
        0 => IntoHandler::<&dyn InboundHandler>::into_handler(signer()),
        1 => IntoHandler::<&dyn OutboundHandler>::into_handler(signer()),
        2 => Handler::duplex(signer()),
        _ => Handler::combined(signer(), signer()),
    };
    // Names come from a small set, and so are used again after their handlers have gone.
    let mut names = (0..).map(|number| format!("h{number}"));
    let name = names.find(|name| model.handlers.iter().all(|it| it.0 != *name)).unwrap();
    let entry = (name.clone(), shape != 1, shape != 0);
    let choice = model.random.u8(if count == 0 {
        0..2
    } else if count > 8 {
        4..7
    } else {
        0..7
    });
    let at = model.random.usize(..count.max(1));
    let base = model.handlers.get(at).map(|it| it.0.clone()).unwrap_or_default();
    model.made += usize::from(choice < 5 && entry.1);
    match choice {
        0 => model.handlers.insert(0, entry),
        1 => model.handlers.push(entry),
        2 => model.handlers.insert(at, entry),
        3 => model.handlers.insert(at + 1, entry),
        4 => model.handlers[at] = entry,
        _ => drop(model.handlers.remove(at)),
    }
    drop(model);
    let result = match choice {
        0 => pipeline.add_first(&name, handler),
        1 => pipeline.add_last(&name, handler),
        2 => pipeline.add_before(&base, &name, handler),
        3 => pipeline.add_after(&base, &name, handler),
        4 => pipeline.replace(&base, &name, handler),
        _ => pipeline.remove(&base),
    };
    result.unwrap();
}

#[test]
fn random_edits_from_outside_and_inside_hooks_match_a_plain_list() {
    for seed in 0..100 {
        let (random, log) = (fastrand::Rng::with_seed(seed), Log::default());
        let model = Model { random, handlers: Vec::new(), made: 0, log: log.clone() };
        let model = Rc::new(RefCell::new(model));
        let mut channel = EmbeddedChannel::new(|_| Ok(())).unwrap();
        for _ in 0..30 {
            edit(&model, &channel.pipeline());
            channel.write_inbound("edit").unwrap();
            assert_eq!(texts(&mut channel).len(), 1, "seed {seed}: a message was lost or doubled");

            let handlers = model.borrow().handlers.clone();
            let names: Vec<_> = handlers.iter().map(|it| it.0.clone()).collect();
            assert_eq!(channel.pipeline().names(), names, "seed {seed}");
            let sign = |text: String, it: &(String, bool, bool)| format!("{text} {}", it.0);
            channel.write_inbound("in").unwrap();
            let inward = handlers.iter().filter(|it| it.1).fold("in".into(), sign);
            assert_eq!(texts(&mut channel), [inward], "seed {seed}");
            channel.write_outbound("out").unwrap();
            let outward = handlers.iter().rev().filter(|it| it.2).fold("out".into(), sign);
            assert_eq!(channel.outbound_bytes(), outward.as_bytes(), "seed {seed}");
        }
        channel.close().unwrap();
        assert_eq!(log.take().len(), model.borrow().made, "seed {seed}: each is removed once");
        assert_eq!(Rc::strong_count(&model), 1, "seed {seed}: a handler outlived its channel");
    }
}
