//! Lines and length fields, however the stream is split.

use fastrand::Rng;
use loopwatch::channel::*;

use crate::support::*;

fn forgiving<S>(handler: impl IntoHandler<S>) -> (EmbeddedChannel, Log) {
    let (channel, log) = (only(handler), Log::default());
    channel.pipeline().add_last("errors", log.errors()).unwrap();
    (channel, log)
}

#[test]
fn lines_end_in_lf_or_crlf_even_split_across_reads() {
    let mut channel = only(Lines::new());
    for piece in ["a\nb\r", "\n\r\nc\rd", "\nlast"] {
        channel.write_inbound(piece).unwrap();
    }
    assert_eq!(texts(&mut channel), ["a", "b", "", "c\rd"]);
    channel.close_input().unwrap();
    assert_eq!(texts(&mut channel), ["last"]);
}

#[test]
fn lines_can_be_written_with_crlf() {
    let mut channel = only(Lines::new().crlf());
    channel.write_outbound("250 OK").unwrap();
    assert_eq!(channel.outbound_bytes(), b"250 OK\r\n");
}

#[test]
fn an_overlong_line_gives_one_error_at_once_and_the_next_line_survives() {
    let (mut channel, errors) = forgiving(Lines::new().max_length(4));
    channel.write_inbound("1234\r").unwrap();
    channel.write_inbound("\n12345").unwrap();
    assert_eq!(errors.take(), ["TooLong"]);
    channel.write_inbound("67890").unwrap();
    channel.write_inbound("123\nnext\n").unwrap();
    assert_eq!(texts(&mut channel), ["1234", "next"]);
    assert!(errors.take().is_empty());
}

#[test]
fn any_split_of_any_lines_decodes_alike() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let limit = random.usize(0..80);
        let (mut stream, mut expected, mut overlong) = (Vec::new(), Vec::new(), 0);
        for _ in 0..30 {
            let length = random.usize(0..100);
            let line: Vec<u8> =
                (0..length).map(|_| *random.choice(b"ab\r\0\xff").unwrap()).collect();
            stream.extend(&line);
            stream
                .extend(if line.ends_with(b"\r") || random.bool() { "\r\n" } else { "\n" }.bytes());
            if length > limit { overlong += 1 } else { expected.push(line) }
        }
        let (mut channel, errors) = forgiving(Lines::new().max_length(limit));
        feed(&mut channel, &mut random, &stream);
        assert_eq!(frames(&mut channel), expected, "seed {seed}");
        assert_eq!(errors.take(), vec!["TooLong"; overlong], "seed {seed}");
    }
}

#[test]
fn length_fields_of_each_width_work_both_ways() {
    for (width, wire) in [
        (1, &b"\x02hi"[..]),
        (2, b"\0\x02hi"),
        (3, b"\0\0\x02hi"),
        (4, b"\0\0\0\x02hi"),
        (8, b"\0\0\0\0\0\0\0\x02hi"),
    ] {
        let mut channel = only(LengthField::new(width));
        channel.write_inbound(wire).unwrap();
        assert_eq!(texts(&mut channel), ["hi"]);
        channel.write_outbound("hi").unwrap();
        assert_eq!(channel.outbound_bytes(), wire);
    }
}

#[test]
fn offset_adjustment_and_strip_describe_a_length_that_counts_the_whole_frame() {
    let mut channel = only(LengthField::new(2).offset(1).adjustment(-3).strip(1).little_endian());
    channel.write_inbound(b"T\x05\0hi").unwrap();
    assert_eq!(frames(&mut channel), [b"\x05\0hi"]);
    channel.write_outbound("Thi").unwrap();
    assert_eq!(channel.outbound_bytes(), b"T\x05\0hi");
}

#[test]
fn an_oversize_frame_is_refused_from_its_header_and_skipped() {
    let (mut channel, errors) = forgiving(LengthField::new(1).max_length(3));
    channel.write_inbound(b"\x05").unwrap();
    assert_eq!(errors.take(), ["TooLong"]);
    channel.write_inbound("123").unwrap();
    channel.write_inbound(b"45\x03abc").unwrap();
    assert_eq!(texts(&mut channel), ["abc"]);
    assert!(errors.take().is_empty());
}

#[test]
fn the_largest_length_that_a_field_can_declare_overflows_nothing() {
    let (mut channel, errors) = forgiving(LengthField::new(8).adjustment(i64::MAX));
    channel.write_inbound(&[0xff; 100]).unwrap();
    assert_eq!(errors.take(), ["TooLong"]);
}

#[test]
fn a_length_inside_its_own_header_closes_even_if_the_error_is_taken() {
    let (mut channel, errors) = forgiving(LengthField::new(2).adjustment(-2));
    channel.write_inbound(b"\0\x01\0\x03x").unwrap();
    assert_eq!(errors.take(), ["Corrupt"]);
    assert!(channel.is_closed() && frames(&mut channel).is_empty());
}

#[test]
fn a_stream_that_ends_inside_a_frame_is_an_error() {
    let mut channel = only(LengthField::new(1));
    channel.write_inbound(b"\x05ab").unwrap();
    assert_eq!(channel.close_input().unwrap_err().kind(), ErrorKind::Corrupt);
}

#[test]
fn a_message_too_long_for_its_field_fails_its_write() {
    let mut channel = only(LengthField::new(1));
    channel.write_outbound(&[0; 255]).unwrap();
    assert_eq!(channel.write_outbound(&[0; 256]).unwrap_err().kind(), ErrorKind::TooLong);
    assert_eq!(channel.outbound_bytes().len(), 256);
}

#[test]
fn any_split_of_any_layout_decodes_what_was_encoded() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let (width, offset, limit) =
            (random.usize(1..=8), random.usize(0..4), random.usize(0..200));
        let mut layout = LengthField::new(width).offset(offset).max_length(limit);
        layout = layout.adjustment(random.i64(-12..=0));
        if random.bool() {
            layout = layout.little_endian();
        }
        let (mut channel, errors) = forgiving(layout);
        let (mut expected, mut oversize) = (Vec::new(), 0);
        for _ in 0..20 {
            let message = noise(random.u64(..), offset + random.usize(0..240));
            channel.write_outbound(&message).unwrap();
            let body = message[offset..].to_vec();
            if body.len() > limit { oversize += 1 } else { expected.push(body) }
        }
        let stream = channel.outbound_bytes();
        feed(&mut channel, &mut random, &stream);
        assert_eq!(frames(&mut channel), expected, "seed {seed}");
        assert_eq!(errors.take(), vec!["TooLong"; oversize], "seed {seed}");
    }
}

struct Stuck(Option<&'static str>);

impl Decoder for Stuck {
    fn decode<'a>(&mut self, _: &Context<'_>, _: &mut &'a [u8]) -> Result<Option<Message<'a>>> {
        Ok(self.0.map(Message::from))
    }

    fn max_buffered(&self) -> usize {
        10
    }
}

#[test]
fn a_decoder_that_never_finds_a_frame_is_stopped_at_its_limit() {
    let mut channel = only(Stuck(None));
    channel.write_inbound("0123456789").unwrap();
    assert_eq!(channel.write_inbound("!").unwrap_err().kind(), ErrorKind::TooLong);
    assert!(channel.is_closed());
}

#[test]
fn a_decoder_that_makes_frames_of_nothing_does_not_hang_the_loop() {
    let error = only(Stuck(Some("frame"))).write_inbound("x").unwrap_err();
    assert!(error.to_string().contains("without using any input"), "{error}");
}
