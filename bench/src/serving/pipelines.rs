//! Servers that decode frames and send them back. Each flushes once for each batch.

use std::hint::black_box;
use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::{StreamExt, TryStreamExt};
use loopwatch::channel::{self, Context, InboundHandler, Message, ServerBootstrap};
use tokio_util::codec::{
    Decoder, Encoder, FramedRead, FramedWrite, LengthDelimitedCodec, LinesCodec,
};

use super::{Ports, Work};
use crate::harness;

struct Count(u64);

impl InboundHandler for Count {
    fn read(&mut self, ctx: &Context<'_>, message: Message<'_>) -> channel::Result {
        self.0 += 1;
        ctx.fire_read(message);
        Ok(())
    }
}

pub fn on_loopwatch(ports: Ports, work: Work) {
    let server = ServerBootstrap::new(move |pipeline| {
        match work.protocol {
            "lines" => pipeline.add_last("lines", channel::Lines::new())?,
            _ => pipeline.add_last("frames", channel::LengthField::new(4))?,
        }
        (1..work.handlers)
            .try_for_each(|it| pipeline.add_last(&format!("count {it}"), Count(0)))?;
        let echo = channel::on_read(|ctx, message| {
            ctx.write(message);
            Ok(())
        });
        pipeline.add_last("echo", echo)
    });
    let listener = loopwatch::net::TcpListener::from_std(ports.tcp).unwrap();
    harness::loopwatch().block_on(server.serve(listener)).unwrap();
}

pub fn lines_on_tokio(ports: Ports, work: Work) {
    framed(ports, work, LinesCodec::new(), |line| line);
}

pub fn raw_lines_on_tokio(ports: Ports, work: Work) {
    framed(ports, work, RawLines, |line| line);
}

pub fn frames_on_tokio(ports: Ports, work: Work) {
    let codec = LengthDelimitedCodec::builder().max_frame_length(16 << 20).new_codec();
    framed::<_, Bytes>(ports, work, codec, BytesMut::freeze);
}

/// tokio has no pipeline, so its handlers are a list of boxed closures.
fn framed<C, Reply>(ports: Ports, work: Work, codec: C, reply: fn(C::Item) -> Reply)
where
    C: Decoder<Item: Send> + Encoder<Reply, Error = <C as Decoder>::Error> + Clone + Send + 'static,
    <C as Decoder>::Error: Send,
    Reply: Send + 'static,
{
    harness::tokio().block_on(async {
        let listener = tokio::net::TcpListener::from_std(ports.tcp).unwrap();
        loop {
            let (mut socket, codec) = (listener.accept().await.unwrap().0, codec.clone());
            let count = |_| {
                let mut count = 0_u64;
                Box::new(move |item| {
                    count += 1;
                    black_box(&count);
                    item
                }) as Box<dyn FnMut(C::Item) -> C::Item + Send>
            };
            let mut handlers: Vec<_> = (1..work.handlers).map(count).collect();
            tokio::spawn(async move {
                let (input, output) = socket.split();
                let frames = FramedRead::new(input, codec.clone());
                let handle = |item| reply(handlers.iter_mut().fold(item, |item, pass| pass(item)));
                let _ = frames.map_ok(handle).forward(FramedWrite::new(output, codec)).await;
            });
        }
    })
}

/// Decodes lines as bytes, with no `String` and no check for UTF-8. It is the least that a tokio
/// codec can do.
#[derive(Clone)]
struct RawLines;

impl Decoder for RawLines {
    type Item = BytesMut;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<BytesMut>> {
        Ok(memchr::memchr(b'\n', input).map(|end| {
            let mut line = input.split_to(end + 1);
            line.truncate(end);
            line
        }))
    }
}

impl Encoder<BytesMut> for RawLines {
    type Error = io::Error;

    fn encode(&mut self, line: BytesMut, output: &mut BytesMut) -> io::Result<()> {
        output.extend_from_slice(&line);
        output.put_u8(b'\n');
        Ok(())
    }
}
