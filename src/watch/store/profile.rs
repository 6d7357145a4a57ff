//! Stalled time by stack, which the profiles and the flame graph show.

use std::collections::HashMap;
use std::sync::Arc;

use crate::record::{Cause, Frame, Stack, Stall};

/// How many stacks are kept. Near this limit a new one is cut back to its site, and then to nothing.
pub const MAX_STACKS: usize = 2048;

/// One stack of the profile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ProfileKey {
    pub site: Option<String>,
    pub handler: Option<String>,
    pub cause: Cause,
    pub suspected: bool,
    /// The innermost comes first. Time with no stack has none.
    pub frames: Vec<Arc<Frame>>,
}

/// The seconds of each of one stall's stacks.
pub type StackSeconds = HashMap<(Cause, Vec<Arc<Frame>>), f64>;

#[derive(Default)]
pub struct Profile {
    pub seconds: HashMap<ProfileKey, f64>,
}

impl Profile {
    /// Shares `seconds` among the stacks, by how much each has grown since it stood at `before`.
    pub fn add(
        &mut self,
        stall: &Stall,
        stacks: &[Stack],
        seconds: f64,
        before: &mut StackSeconds,
    ) {
        let mut now = HashMap::<_, f64>::new();
        for stack in stacks {
            // The frames that called the loop would set loop 0's stacks apart from the others'.
            let frames = stack.frames.iter().take(stack.handler_frames).cloned().collect();
            *now.entry((stack.cause, frames)).or_default() += stack.seconds;
        }
        let growth = now
            .iter()
            .map(|(key, seconds)| (key.clone(), seconds - before.get(key).unwrap_or(&0.0)));
        let mut growth: Vec<_> = growth.filter(|grown| grown.1 > 0.0).collect();
        if growth.is_empty() {
            growth.push(((stall.cause, Vec::new()), 1.0));
        }
        let total: f64 = growth.iter().map(|grown| grown.1).sum();
        for ((cause, frames), grown) in growth {
            let site = stall.site.as_ref().map(|site| site.id.clone());
            let mut key = ProfileKey {
                site,
                handler: stall.handler.clone(),
                cause,
                suspected: stall.suspected,
                frames,
            };
            let is_full = |key: &ProfileKey, most| {
                self.seconds.len() >= most && !self.seconds.contains_key(key)
            };
            if is_full(&key, MAX_STACKS * 3 / 4) {
                key.frames = key
                    .frames
                    .split_off(key.frames.iter().position(|frame| frame.own).unwrap_or(0));
            }
            if is_full(&key, MAX_STACKS) {
                key = ProfileKey { site: None, handler: None, frames: Vec::new(), ..key };
            }
            *self.seconds.entry(key).or_default() += seconds * grown / total;
        }
        *before = now;
    }
}
