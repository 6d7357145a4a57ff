//! A profile in pprof's format. The messages are those of its `profile.proto`, less unused fields.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use prost::Message;

use super::{Sample, root_of};
use crate::export::json::{program_name, unix_time};

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = 1)]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = 2)]
    samples: Vec<SampleMessage>,
    #[prost(message, repeated, tag = 3)]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = 4)]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = 5)]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = 6)]
    strings: Vec<String>,
    #[prost(uint64, tag = 9)]
    time_nanos: u64,
    #[prost(uint64, tag = 10)]
    duration_nanos: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = 1)]
    name: u64,
    #[prost(uint64, tag = 2)]
    unit: u64,
}

#[derive(Message)]
struct SampleMessage {
    /// Innermost first.
    #[prost(uint64, repeated, tag = 1)]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = 2)]
    values: Vec<i64>,
    #[prost(message, repeated, tag = 3)]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = 1)]
    key: u64,
    #[prost(uint64, tag = 2)]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 5)]
    file: u64,
    /// Without it, pprof looks for the binary and asks us for symbols.
    #[prost(bool, tag = 7)]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    mapping: u64,
    #[prost(message, repeated, tag = 4)]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = 1)]
    function: u64,
    #[prost(uint32, tag = 2)]
    line: u32,
}

/// It has no system name, so that pprof does not take Rust's `<T as U>` for C++ and cut it out.
#[derive(Message)]
struct Function {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    name: u64,
    #[prost(uint64, tag = 4)]
    file: u64,
}

/// Returns the id of `key`, counted from 1, and whether it is new.
fn intern<K: Hash + Eq>(ids: &mut HashMap<K, u64>, key: K) -> (u64, bool) {
    let next = ids.len() as u64 + 1;
    let id = *ids.entry(key).or_insert(next);
    (id, id == next)
}

#[derive(Default)]
struct Writer<'a> {
    profile: Profile,
    strings: HashMap<Cow<'a, str>, u64>,
    functions: HashMap<(u64, u64), u64>,
    locations: HashMap<(u64, u32), u64>,
}

impl<'a> Writer<'a> {
    fn string(&mut self, text: impl Into<Cow<'a, str>>) -> u64 {
        let text = text.into();
        if text.is_empty() {
            return 0;
        }
        let (index, is_new) = intern(&mut self.strings, text.clone());
        self.profile.strings.extend(is_new.then(|| text.into_owned()));
        index
    }

    fn location(&mut self, function: Cow<'a, str>, file: &'a str, line: u32) -> u64 {
        let (name, file) = (self.string(function), self.string(file));
        let (function, is_new) = intern(&mut self.functions, (name, file));
        self.profile.functions.extend(is_new.then_some(Function { id: function, name, file }));
        let (id, is_new) = intern(&mut self.locations, (function, line));
        let location = || Location { id, mapping: 1, lines: vec![Line { function, line }] };
        self.profile.locations.extend(is_new.then(location));
        id
    }

    fn sample(&mut self, (key, seconds): &'a Sample) {
        let mut locations = Vec::new();
        for frame in &key.frames {
            let file = frame.file.as_deref().unwrap_or_default();
            locations.push(self.location(frame.name(), file, frame.line.unwrap_or(0)));
        }
        locations.push(self.location(root_of(key).into(), "", 0));
        let labels = [
            ("site", key.site.as_deref().unwrap_or_default()),
            ("handler", key.handler.as_deref().unwrap_or_default()),
            ("cause", key.cause.as_str()),
            ("suspected", if key.suspected { "true" } else { "false" }),
        ];
        let labels = labels.into_iter().filter(|(_, text)| !text.is_empty());
        let labels =
            labels.map(|(key, text)| Label { key: self.string(key), text: self.string(text) });
        let (labels, values) = (labels.collect(), vec![(seconds * 1e9) as i64]);
        self.profile.samples.push(SampleMessage { locations, values, labels });
    }
}

/// Encodes the `window` that ends now, or the whole run if that is zero. The caller gzips it.
pub fn encode(samples: &[Sample], window: Duration) -> Vec<u8> {
    let mut writer = Writer::default();
    writer.profile.strings.push(String::new());
    let stalled = ValueType { name: writer.string("stalled"), unit: writer.string("nanoseconds") };
    let mapping = Mapping { id: 1, file: writer.string(program_name()), has_functions: true };
    samples.iter().for_each(|sample| writer.sample(sample));
    let profile = Profile {
        sample_types: vec![stalled],
        mappings: vec![mapping],
        time_nanos: unix_time().saturating_sub(window).as_nanos() as u64,
        duration_nanos: window.as_nanos() as u64,
        ..writer.profile
    };
    profile.encode_to_vec()
}
