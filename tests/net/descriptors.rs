use std::io::{self, ErrorKind, Read, Write};
use std::process::{Command, Stdio};

use futures_util::future::join;
use loopwatch::net::AsyncFd;

use crate::support::*;

#[test]
fn a_pipe_carries_more_than_it_holds_and_then_ends() {
    let (reader, writer) = io::pipe().unwrap();
    let (reader, writer) = (AsyncFd::new(reader).unwrap(), AsyncFd::new(writer).unwrap());
    let sent = noise(1 << 20);
    let mut rest = &sent[..];
    let write = async move {
        while !rest.is_empty() {
            rest = &rest[writer.write(rest).await.unwrap()..];
        }
    };
    let read = async {
        let (mut all, mut buffer) = (Vec::<u8>::new(), [0; 4096]);
        while let count @ 1.. = reader.read(&mut buffer).await.unwrap() {
            all.extend(&buffer[..count]);
        }
        all
    };
    assert!(run(join(write, read)).1 == sent);
}

#[test]
fn a_child_process_is_read_without_blocking() {
    let mut child =
        Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let output = std::os::fd::OwnedFd::from(child.stdout.take().unwrap());
    let output = AsyncFd::new(std::fs::File::from(output)).unwrap();
    run(async {
        let mut buffer = [0; 8];
        assert!(stays_pending(output.read(&mut buffer)).await);
        child.stdin.take().unwrap().write_all(b"hello").unwrap();
        assert_eq!(output.read_with(|mut file| file.read(&mut buffer)).await.unwrap(), 5);
    });
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_borrowed_descriptor_can_be_watched_again() {
    let (reader, mut writer) = io::pipe().unwrap();
    run(async {
        for round in 0..3 {
            let watched = AsyncFd::new(&reader).unwrap();
            writer.write_all(b"x").unwrap();
            assert_eq!(watched.read_with(|&(mut pipe)| pipe.read(&mut [0])).await.unwrap(), 1);
            if round == 1 {
                watched.into_inner();
            }
        }
    });
}

#[test]
fn a_regular_file_is_refused_with_advice() {
    let file = AsyncFd::new(tempfile::tempfile().unwrap()).unwrap();
    let error = run(file.read(&mut [0])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("worker pool"), "{error}");
}
