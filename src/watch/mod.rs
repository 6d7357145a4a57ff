//! The watch: from a heartbeat that is overdue to a stall with its cause and its line.

pub mod record;
