//! Lines and length fields of any layout: a stream must decode the same however it is split.

use std::cell::RefCell;
use std::rc::Rc;

use loopwatch::channel::*;

/// An input starts with a layout, and then the lengths of the pieces, which repeat.
type Layout = [u8; 6];
type Split = [u8; 4];

type Decoded = Vec<std::result::Result<Vec<u8>, ErrorKind>>;

fn codec([kind, width, offset, adjustment, strip, limit]: Layout) -> Handler {
    // A byte's extreme values stand for the setting's extreme values, to provoke overflows.
    let size = |byte: u8| if byte == u8::MAX { usize::MAX } else { byte.into() };
    let adjustment = match adjustment as i8 {
        i8::MIN => i64::MIN,
        i8::MAX => i64::MAX,
        small => small.into(),
    };
    if kind & 1 == 0 {
        return Lines::new().max_length(size(limit)).into_handler();
    }
    let layout = LengthField::new(usize::from(width % 8) + 1).max_length(size(limit));
    let layout = layout.offset(size(offset)).adjustment(adjustment);
    let layout = if kind & 2 == 0 { layout } else { layout.little_endian() };
    if kind & 4 == 0 { layout } else { layout.strip(size(strip)) }.into_handler()
}

struct Keeper(Rc<RefCell<Decoded>>);

impl InboundHandler for Keeper {
    fn read(&mut self, ctx: &Context<'_>, frame: Message<'_>) -> Result {
        self.0.borrow_mut().push(Ok(frame.bytes()?.to_vec()));
        // The encoder may refuse the frame. That error goes to the write's promise, and is ignored.
        ctx.send(frame);
        Ok(())
    }

    fn error(&mut self, _: &Context<'_>, error: Error) -> Result {
        self.0.borrow_mut().push(Err(error.kind()));
        Ok(())
    }
}

fn decoded(layout: Layout, mut stream: &[u8], lengths: impl Iterator<Item = usize>) -> Decoded {
    let kept = Rc::new(RefCell::new(Decoded::new()));
    let mut channel = EmbeddedChannel::new(|pipeline| {
        pipeline.add_last("codec", codec(layout))?;
        pipeline.add_last("keeper", Keeper(kept.clone()))
    })
    .unwrap();
    for length in lengths {
        let Some(piece @ [_, ..]) = stream.split_off(..length.min(stream.len())) else { break };
        channel.write_inbound(piece).unwrap();
    }
    channel.close_input().unwrap();
    assert!(channel.is_closed());
    kept.take()
}

pub fn decode(input: &[u8]) {
    let Some((&layout, rest)) = input.split_first_chunk() else { return };
    let Some((split, stream)): Option<(&Split, _)> = rest.split_first_chunk() else { return };
    let pieces = split.iter().cycle().map(|&length| usize::from(length) + 1);
    assert_eq!(decoded(layout, stream, pieces), decoded(layout, stream, [usize::MAX].into_iter()));
}

pub fn streams() -> Vec<Vec<u8>> {
    let stream_in = |layout: Layout| {
        let mut channel = EmbeddedChannel::new(|it| it.add_last("codec", codec(layout))).unwrap();
        for message in ["one", "two\r", "longer than the limit", "last"] {
            channel.write_outbound(message).unwrap();
        }
        [&layout[..], &[0, 1, 4, 9], &channel.outbound_bytes()].concat()
    };
    [[0, 0, 0, 0, 0, 9], [1, 3, 0, 0, 0, 9], [7, 1, 1, 0xfd, 1, 9]].map(stream_in).into()
}
