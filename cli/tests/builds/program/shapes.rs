//! Stalls in an async function, an async block and a closure, each inlined and not inlined.

use std::hint::black_box;
use std::pin::Pin;
use std::thread::sleep;
use std::time::Duration;

use loopwatch::spawn_named;

pub async fn plant_all() {
    spawn_named("inlined async fn", async { checkout().await }).await.unwrap();
    spawn_named("inlined async block", Cart(1).with_inlined_block()).await.unwrap();
    spawn_named("inlined closure", Cart(1).with_inlined_closure()).await.unwrap();
    spawn_named("called async fn", behind_pointer(refund())).await.unwrap();
    spawn_named("called async block", Cart(1).with_called_block()).await.unwrap();
    spawn_named("called closure", Cart(1).with_called_closure()).await.unwrap();
}

/// Hides a future's type from the optimiser, so that its body cannot be inlined.
fn behind_pointer(future: impl Future<Output = ()> + 'static) -> Pin<Box<dyn Future<Output = ()>>> {
    black_box(Box::pin(future))
}

// Each sleep has its own length, so that the compiler cannot merge two functions. The `black_box`
// after it prevents a tail call, which would leave no frame.

async fn checkout() {
    sleep(Duration::from_millis(150));
    black_box(());
}

async fn refund() {
    sleep(Duration::from_millis(151));
    black_box(());
}

struct Cart<T>(T);

impl<T: 'static> Cart<T> {
    async fn with_inlined_block(self) {
        let block = async {
            sleep(Duration::from_millis(152));
            black_box(());
        };
        block.await;
    }

    async fn with_called_block(self) {
        let block = async {
            sleep(Duration::from_millis(153));
            black_box(());
        };
        behind_pointer(block).await;
    }

    async fn with_inlined_closure(self) {
        let closure = || {
            sleep(Duration::from_millis(154));
            black_box(());
        };
        closure();
    }

    async fn with_called_closure(self) {
        let closure = || {
            sleep(Duration::from_millis(155));
            black_box(());
        };
        black_box(&closure as &dyn Fn())();
    }
}
