//! A chat room. The first line from a client is its name, and the rest go to everyone else.
//!
//! ```text
//! cargo run --release --example chat -- 127.0.0.1:7000    # then: nc 127.0.0.1 7000
//! ```

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use loopwatch::channel::{
    Channel, Context, InboundHandler, Lines, Message, Options, Result, ServerBootstrap,
};
use loopwatch::net::TcpListener;
use parking_lot::RwLock;

/// Members live on different loops. A `Channel` works from any of them.
type Room = Arc<RwLock<HashSet<Channel>>>;

struct Member {
    room: Room,
    name: Option<String>,
}

impl Member {
    fn tell_others(&self, ctx: &Context<'_>, text: String) {
        let (me, text) = (ctx.channel(), Bytes::from(text));
        // A write may run another member's hooks, so the lock is not held across it.
        let others: Vec<_> = self.room.read().iter().filter(|it| **it != me).cloned().collect();
        for other in others {
            other.write_and_flush(text.clone());
        }
    }
}

impl InboundHandler for Member {
    fn active(&mut self, ctx: &Context<'_>) -> Result {
        ctx.write_and_flush("What is your name?");
        Ok(())
    }

    fn read(&mut self, ctx: &Context<'_>, line: Message<'_>) -> Result {
        // One member's terminal escapes must not reach the others.
        let line = line.text()?.replace(char::is_control, " ");
        if let Some(name) = &self.name {
            self.tell_others(ctx, format!("{name}: {line}"));
        } else {
            self.room.write().insert(ctx.channel());
            self.tell_others(ctx, format!("* {line} joined"));
            ctx.write_and_flush(format!("Welcome, {line}."));
            self.name = Some(line);
        }
        Ok(())
    }

    fn inactive(&mut self, ctx: &Context<'_>) -> Result {
        if let Some(name) = &self.name {
            self.room.write().remove(&ctx.channel());
            self.tell_others(ctx, format!("* {name} left"));
        }
        Ok(())
    }
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let listener = TcpListener::bind(std::env::args().nth(1).ok_or("usage: chat ADDR")?)?;
    println!("listening on {}", listener.local_addr()?);

    let room = Room::default();
    let server = ServerBootstrap::new(move |pipeline| {
        pipeline.add_last("lines", Lines::new().max_length(4096))?;
        pipeline.add_last("member", Member { room: room.clone(), name: None })
    });
    // A member who falls this far behind is dropped, so that the room never waits for one.
    let server = server.options(Options::new().max_pending_bytes(1 << 20));
    Ok(loopwatch::Runtime::new()?.block_on(server.serve(listener))?)
}
