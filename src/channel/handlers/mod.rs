//! The handlers that come with the library.

mod closures;
#[cfg(feature = "codec")]
mod codec;
mod cumulation;
mod decoder;
mod idle;
mod length_field;
mod lines;
#[cfg(feature = "tls")]
mod tls;

pub use closures::{initializer, on_read};
#[cfg(feature = "codec")]
pub use codec::Codec;
pub use decoder::Decoder;
pub use idle::{Idle, IdleKind, IdleTimeout};
pub use length_field::{LengthField, LengthFieldDecoder, LengthFieldEncoder};
pub use lines::{LineDecoder, LineEncoder, Lines};
#[cfg(feature = "tls")]
pub use tls::{Tls, TlsEstablished};
