//! A profile for the page's flame graph.

use std::collections::HashMap;

use serde::Serialize;

use super::{Sample, root_of};
use crate::record::{Cause, Frame};

/// Stacks share most of their frames, so each is given once.
#[derive(Default, Serialize)]
pub struct Profile<'a> {
    frames: Vec<&'a Frame>,
    samples: Vec<Stack>,
}

#[derive(Serialize)]
struct Stack {
    root: String,
    cause: Cause,
    seconds: f64,
    /// Indices into the list of frames, innermost first.
    frames: Vec<usize>,
}

pub fn encode(samples: &[Sample]) -> Profile<'_> {
    let (mut profile, mut indices) = (Profile::default(), HashMap::new());
    for &(ref key, seconds) in samples {
        let mut frames = Vec::new();
        for frame in &key.frames {
            frames.push(*indices.entry(frame).or_insert_with(|| {
                profile.frames.push(frame);
                profile.frames.len() - 1
            }));
        }
        profile.samples.push(Stack { root: root_of(key), cause: key.cause, seconds, frames });
    }
    profile
}
