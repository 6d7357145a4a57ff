//! Keeps a future's stack frame visible.

use std::hint::black_box;
use std::pin::Pin;
use std::task::{Context, Poll};

/// Polls through a pointer that the optimiser cannot see through. The user's future then keeps a
/// stack frame and a symbol of its own, which is all that names it in a build with no debug info.
#[inline(always)]
pub fn poll_in_own_frame<F: Future + ?Sized>(
    future: Pin<&mut F>,
    cx: &mut Context<'_>,
) -> Poll<F::Output> {
    black_box(F::poll as fn(Pin<&mut F>, &mut Context<'_>) -> Poll<F::Output>)(future, cx)
}
