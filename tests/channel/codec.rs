//! tokio-util's codecs as handlers.

use bytes::{Bytes, BytesMut};
use loopwatch::channel::*;
use tokio_util::codec::{LengthDelimitedCodec, LinesCodec};

use crate::support::*;

fn lines() -> Codec<LinesCodec> {
    Codec::new(LinesCodec::new())
}

#[test]
fn our_length_field_and_tokios_read_each_other_under_any_split() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let sent: Vec<_> = (0..10).map(|_| noise(random.u64(..), random.usize(0..300))).collect();
        let mut ours = only(LengthField::new(4));
        let mut theirs = only(Codec::<_, Bytes>::new(LengthDelimitedCodec::new()));
        for message in &sent {
            ours.write_outbound(message).unwrap();
            theirs.write_outbound(Message::value(Bytes::from(message.clone()))).unwrap();
        }
        feed(&mut theirs, &mut random, &ours.outbound_bytes());
        feed(&mut ours, &mut random, &theirs.outbound_bytes());
        assert_eq!(frames(&mut ours), sent, "seed {seed}");
        let items = std::iter::from_fn(|| theirs.read_inbound());
        let items: Vec<_> = items.map(|item| item.take::<BytesMut>().unwrap().to_vec()).collect();
        assert_eq!(items, sent, "seed {seed}");
    }
}

#[test]
fn the_last_frame_is_decoded_at_the_end_of_input_and_answered() {
    let mut channel = only(lines());
    channel.pipeline().add_last("echo", echo()).unwrap();
    channel.write_inbound("one\ntwo").unwrap();
    channel.close_input().unwrap();
    assert_eq!(channel.outbound_bytes(), b"one\ntwo\n");
}

#[test]
fn a_codec_with_no_limit_of_its_own_is_given_one() {
    let mut channel = only(lines().max_buffered(100));
    channel.write_inbound(&[b'x'; 100]).unwrap();
    assert_eq!(channel.write_inbound("x").unwrap_err().kind(), ErrorKind::TooLong);
    assert!(channel.is_closed());
}

#[test]
fn a_decoding_error_keeps_its_type_and_closes_the_channel() {
    let mut channel = only(lines().decoder());
    let error = channel.write_inbound(b"\xff\n").unwrap_err();
    assert!(error.downcast_ref::<tokio_util::codec::LinesCodecError>().is_some());
    assert!(channel.is_closed());
}

#[test]
fn a_removed_codec_passes_on_its_unused_bytes() {
    let mut channel = only(lines());
    channel.write_inbound("partial").unwrap();
    channel.pipeline().remove("only").unwrap();
    assert_eq!(texts(&mut channel), ["partial"]);
}

#[test]
fn a_codec_holds_its_frames_while_the_peer_does_not_read() {
    let mut channel = only(lines());
    let amplifier = on_read(|ctx, _| {
        ctx.write_value("x".repeat(99_999));
        Ok(())
    });
    channel.pipeline().add_last("amplifier", amplifier).unwrap();
    channel.set_peer_room(0).unwrap();
    channel.write_inbound("\n".repeat(20)).unwrap();
    assert_eq!(channel.pipeline().pending_bytes(), 100_000);
    channel.set_peer_room(usize::MAX).unwrap();
    assert_eq!(channel.outbound_bytes().len(), 20 * 100_000);
}
