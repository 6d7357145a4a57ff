//! Finds the narrowest function or line that holds nearly all of a stall.

use std::collections::HashMap;

use super::heaviest;
use crate::record::Frame;

/// This is not a round share, so that time which divides 3 to 1 or 4 to 1 does not sit on it.
const NEARLY_ALL: f64 = 0.78;
/// Earlier stalls count for at most this many seconds, so that a long stall speaks for itself.
const MAX_EARLIER_SECONDS: f64 = 0.5;
/// How many functions and lines are remembered. Past this, all are forgotten.
const MAX_REMEMBERED: usize = 4096;

/// The frames of one stack that may be blamed, innermost first, and the time that it stands for.
pub struct CallPath<'a> {
    pub frames: Vec<&'a Frame>,
    pub seconds: f64,
}

/// A piece of the source, by its frame's id for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Piece {
    Line(u32),
    Function(u32),
}

#[derive(Clone, Copy, Default)]
struct Share {
    held: f64,
    of: f64,
}

/// How much of their time the earlier stalls that reached a function or a line spent there.
///
/// A short stall has two or three samples, which may all fall in one helper by chance. Earlier
/// stalls show whether the time really stays there.
#[derive(Default)]
pub struct SiteHistory(HashMap<(StallClass, Piece), Share>);

/// Stalls share their history if they have one root, and all worked or all waited.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct StallClass {
    root: u32,
    is_work: bool,
}

/// The result of narrowing.
pub struct Narrowest<'a> {
    /// A frame of the function, at its hottest line.
    pub frame: &'a Frame,
    /// That frame and its callers.
    pub outward: &'a [&'a Frame],
    /// Whether nearly all of the time is on that line, with no own code beneath it.
    pub is_one_line: bool,
}

impl CallPath<'_> {
    /// The outermost function, which stands for the task or handler.
    pub fn root(&self) -> u32 {
        self.frames.last().map_or(0, |frame| frame.function_id)
    }

    /// From the inside out, each with the depth of its frame.
    fn pieces(&self) -> impl Iterator<Item = (usize, Piece)> {
        self.frames.iter().enumerate().flat_map(|(depth, frame)| {
            [(depth, Piece::Line(frame.line_id)), (depth, Piece::Function(frame.function_id))]
        })
    }
}

impl SiteHistory {
    /// `paths` must have one root. A stall is remembered once it `has_ended`, so that it counts once.
    pub fn narrow<'a>(
        &mut self,
        paths: &'a [CallPath<'a>],
        is_work: bool,
        has_ended: bool,
    ) -> Option<Narrowest<'a>> {
        let class = StallClass { root: paths.first()?.root(), is_work };
        let shares = self.shares(class, paths);
        let holds = |piece: &Piece| shares[piece].held >= shares[piece].of * NEARLY_ALL;
        let rank = |path: &CallPath<'_>| {
            let held: std::collections::HashSet<_> =
                path.pieces().map(|it| it.1).filter(holds).collect();
            (held.len(), path.seconds.to_bits())
        };
        let best = paths.iter().max_by_key(|path| rank(path))?;
        let (depth, piece) = best.pieces().find(|it| holds(&it.1))?;
        let function = best.frames[depth].function_id;

        // A recursive function counts at its innermost frame, and not at the line that recurses.
        let in_function = || {
            paths.iter().filter_map(|path| {
                let depth = path.frames.iter().position(|it| it.function_id == function)?;
                Some(&path.frames[depth..])
            })
        };
        let heat = |outward: &&[&Frame]| {
            let held = shares[&Piece::Line(outward[0].line_id)].held;
            let is_innermost = |it: &&&Frame| it.function_id == function;
            let recurses = |path: &CallPath<'_>| {
                path.frames.iter().filter(is_innermost).skip(1).any(|it| it.line == outward[0].line)
            };
            (outward[0].line.is_some(), !paths.iter().any(recurses), held.to_bits())
        };
        let outward = match piece {
            Piece::Line(_) => &best.frames[depth..],
            Piece::Function(_) => in_function().max_by_key(heat)?,
        };
        if has_ended {
            self.remember(class, &shares);
        }
        let is_one_line = depth == 0 && matches!(piece, Piece::Line(_));
        Some(Narrowest { frame: outward[0], outward, is_one_line })
    }

    /// The share of each piece on the paths, in this stall and the earlier ones that reached it.
    fn shares(&self, class: StallClass, paths: &[CallPath<'_>]) -> HashMap<Piece, Share> {
        let total: f64 = paths.iter().map(|path| path.seconds).sum();
        let mut shares = HashMap::<_, (Share, usize)>::new();
        for (number, path) in paths.iter().enumerate() {
            for (_, piece) in path.pieces() {
                let earlier = self.0.get(&(class, piece)).copied().unwrap_or_default();
                let new = (Share { of: earlier.of + total, ..earlier }, usize::MAX);
                let (share, last_path) = shares.entry(piece).or_insert(new);
                // Recursion puts a piece on one path many times.
                if std::mem::replace(last_path, number) != number {
                    share.held += path.seconds;
                }
            }
        }
        shares.into_iter().map(|(piece, (share, _))| (piece, share)).collect()
    }

    fn remember(&mut self, class: StallClass, shares: &HashMap<Piece, Share>) {
        if self.0.len() + shares.len() > MAX_REMEMBERED {
            self.0.clear();
        }
        self.0.extend(shares.iter().take(MAX_REMEMBERED).map(|(&piece, share)| {
            let scale = (MAX_EARLIER_SECONDS / share.of).min(1.0);
            ((class, piece), Share { held: share.held * scale, of: share.of * scale })
        }));
    }
}

/// Keeps the paths of the root that has most time. One turn of a scheduler can hold several tasks.
pub fn keep_heaviest_root(paths: &mut Vec<CallPath<'_>>) {
    let root = heaviest(paths.iter().map(|path| (path.root(), path.seconds)));
    paths.retain(|path| Some(path.root()) == root);
}
