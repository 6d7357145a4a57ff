use std::sync::Arc;

use futures_util::future::join;
use loopwatch::net::{TlsStream, UnixStream};

use crate::support::*;

/// Two connected ends, in the clear and through TLS.
async fn plain() -> (UnixStream, UnixStream) {
    UnixStream::pair().unwrap()
}

async fn secure() -> (TlsStream<loopwatch::net::Unix>, TlsStream<loopwatch::net::Unix>) {
    let ((left, right), (server, client)) = (plain().await, tls_configs());
    let client = TlsStream::connect(left, Arc::new(client), "localhost");
    let (left, right) = join(client, TlsStream::accept(right, Arc::new(server))).await;
    (left.unwrap(), right.unwrap())
}

/// The writer stays open, so the end can only come from `$close`.
macro_rules! carries_everything_and_the_end {
    ($($test:ident: $ends:ident, $library:ident, $close:ident;)*) => {$(
        #[test]
        fn $test() {
            use $library::io::{AsyncReadExt, AsyncWriteExt};
            run(async {
                let (mut left, mut right) = $ends().await;
                let (sent, mut received) = (noise(2 << 20), Vec::new());
                let write = async {
                    AsyncWriteExt::write_all(&mut left, &sent).await.unwrap();
                    AsyncWriteExt::$close(&mut left).await.unwrap();
                };
                join(write, AsyncReadExt::read_to_end(&mut right, &mut received)).await.1.unwrap();
                assert!(received == sent);
            });
        }
    )*};
}

carries_everything_and_the_end! {
    futures_traits_work_in_the_clear: plain, futures_util, close;
    futures_traits_work_through_tls: secure, futures_util, close;
    tokio_traits_work_in_the_clear: plain, tokio, shutdown;
    tokio_traits_work_through_tls: secure, tokio, shutdown;
}

#[test]
fn a_shared_reference_is_both_halves_of_a_copy() {
    run(async {
        let (client, server) = plain().await;
        loopwatch::spawn(async move { tokio::io::copy(&mut &server, &mut &server).await });
        ping(&client).await;
        let (client, server) = plain().await;
        loopwatch::spawn(async move { futures_util::io::copy(&server, &mut &server).await });
        ping(&client).await;
    });
}
