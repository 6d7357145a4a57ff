//! Checks that what worked with release 0.1.0 still works: its programs and its saved reports.
//!
//! The programs are only compiled, so a change that breaks one fails the build of this target. When
//! that happens, fix the library and leave the program alone.
//!
//! Each program is a module, named for the file and line where it stood in that release. It is
//! written out as rustdoc compiles it: hidden lines are shown, and loose statements are inside a
//! `main`. A `#[test]` attribute is left off, so that nothing in the programs runs.

#[rustfmt::skip]
#[allow(unused, clippy::all, reason = "the programs are frozen, and are never called")]
mod api_docs;
#[rustfmt::skip]
#[allow(unused, clippy::all, reason = "the programs are frozen, and are never called")]
mod manual;
mod report;
