//! hyper, axum, tonic and reqwest on and beside the loops.

mod calling;
mod common;
mod ecosystem;
mod examples;
mod limits;
mod naming;
mod serving;
mod shutdown;
#[path = "../runtime/support.rs"]
mod support;
