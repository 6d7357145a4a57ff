//! Saved reports: reading one, and giving names to its frames from a binary with symbols.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::diagnosis::holder::review_holder;
use super::diagnosis::{SiteHistory, explain_again};
use super::symbols::{Binary, DebugFiles, OpenFile};
use crate::record::{Frame, REPORT_VERSION, Report, Stall};

/// How much of a wrong file an error quotes.
const SHOWN_BYTES: usize = 60;

impl Report {
    /// Reads a body of `/api/stalls`, which is JSON in UTF-8.
    ///
    /// ```
    /// let report = loopwatch::record::Report::parse(br#"{"version": 1, "stalls": []}"#)?;
    /// assert!(report.stalls.is_empty());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn parse(json: &[u8]) -> io::Result<Self> {
        #[derive(serde::Deserialize)]
        struct Versioned {
            version: u32,
        }
        let invalid = |message: String| io::Error::new(io::ErrorKind::InvalidData, message);
        // Quoting the start lets the user recognise an error page, the headers that `curl -i` kept,
        // or another route's body.
        let not_a_report = |error| {
            let start = String::from_utf8_lossy(&json[..json.len().min(SHOWN_BYTES)]);
            invalid(match start.trim() {
                "" => "it is empty, and so no report saved from /api/stalls".to_owned(),
                start => format!(
                    "this is not a whole report saved from /api/stalls: {error}. It begins {start:?}"
                ),
            })
        };
        match serde_json::from_slice::<Versioned>(json).map_err(not_a_report)?.version {
            REPORT_VERSION => serde_json::from_slice(json).map_err(not_a_report),
            other => Err(invalid(format!(
                "the report has version {other}, and this loopwatch reads version {REPORT_VERSION}"
            ))),
        }
    }

    /// Names the frames that lie in `binary`, and finds each stall's site and call again. The
    /// binary, or its separate debug file, must have the build id of the one that ran. Its debug file
    /// and its `.dwp` are looked for as they are while it runs.
    pub fn symbolize(&mut self, binary: &Path) -> io::Result<()> {
        self.symbolize_with(binary, None).map(drop)
    }

    /// Also takes the executable's debug file, and returns what was wrong with the files that it found.
    #[doc(hidden)]
    pub fn symbolize_with(
        &mut self,
        binary: &Path,
        debug_file: Option<&Path>,
    ) -> io::Result<Vec<String>> {
        let mut problems = Vec::new();
        let names = self.names_in(binary, debug_file, &mut problems).map_err(|why| {
            let problems = String::from_iter(problems.iter().map(|it| format!(" ({it})")));
            io::Error::other(format!("{}: {why}{problems}", binary.display()))
        })?;
        let mut history = SiteHistory::default();
        for stall in self.stalls.iter_mut().chain(&mut self.slow_jobs).map(Arc::make_mut) {
            let saved_fix = stall.fix.clone();
            match names.is_executable {
                true => explain_again(stall, |stall| names.apply_to(stall), &mut history),
                false => names.apply_to(stall),
            }
            review_holder(stall, saved_fix);
        }
        Ok(problems)
    }

    fn names_in(
        &self,
        binary: &Path,
        debug_file: Option<&Path>,
        problems: &mut Vec<String>,
    ) -> Result<Names, Box<dyn Error>> {
        if binary.is_dir() {
            Err("it is a directory: give the binary in it")?;
        }
        let open = |path: &Path| File::open(path);
        // The files that go with a binary lie beside it, and not beside a link to it.
        let binary = OpenFile::new(binary.canonicalize().unwrap_or(binary.into()), open(binary)?);
        let is_executable = || binary.map().is_ok_and(|file| file.build_id() == self.build_id);
        let debug_file = debug_file.filter(|_| is_executable());
        let files = DebugFiles::find(binary, debug_file, &open)?;
        let file = Binary::map(&files, &open)?;
        let names = self.look_up_in(&file);
        problems.extend(files.problems.iter().cloned().chain(file.problems()));
        if file.is_truncated() { Err("it was truncated while it was read".into()) } else { names }
    }

    fn look_up_in(&self, file: &Binary) -> Result<Names, Box<dyn Error>> {
        if file.is_split_part() {
            Err(
                "it is only the split part of the debug information: give the binary or its debug file, and keep this beside that",
            )?;
        }
        let build_id =
            file.build_id().ok_or("it has no build id, so it cannot be matched with the report")?;
        let inside = self.frames().filter(|frame| frame.build_id.as_ref() == Some(&build_id));
        let offsets: BTreeSet<_> = inside.map(|frame| frame.offset).collect();
        let is_executable = self.build_id.as_ref() == Some(&build_id);
        if !is_executable && offsets.is_empty() {
            let ran = self.build_id.as_deref().unwrap_or("none");
            Err(format!("its build id is {build_id}, and the report is of build id {ran}"))?;
        }
        if file.is_stripped() {
            Err("it is stripped: give the binary from before stripping, or its debug file")?;
        }
        let own_code =
            if is_executable { file.own_code(&self.own_code, false) } else { Default::default() };
        let by_offset =
            file.frames(&Vec::from_iter(offsets), &Frame::default(), is_executable, &own_code);
        Ok(Names { build_id, is_executable, by_offset })
    }

    fn frames(&self) -> impl Iterator<Item = &Arc<Frame>> {
        self.stalls.iter().chain(&self.slow_jobs).flat_map(|stall| {
            let of_others = stall.other_threads.iter().flat_map(|group| &group.frames);
            let of_holders = stall.holder.iter().chain(&stall.deadlock).map(|it| &it.stack);
            stall.stacks.iter().chain(of_holders).flat_map(|stack| &stack.frames).chain(of_others)
        })
    }
}

/// What one binary says of the report's frames that lie in it.
struct Names {
    build_id: Arc<str>,
    is_executable: bool,
    /// Inlining makes several frames of one address. The innermost comes first.
    by_offset: BTreeMap<u64, Vec<Frame>>,
}

impl Names {
    fn apply_to(&self, stall: &mut Stall) {
        for group in &mut stall.other_threads {
            group.frames = self.expand(&group.frames);
        }
        let of_holders = stall.holder.iter_mut().chain(&mut stall.deadlock).map(|it| &mut it.stack);
        for stack in stall.stacks.iter_mut().chain(of_holders) {
            let in_handler = &stack.frames[..stack.handler_frames.min(stack.frames.len())];
            stack.handler_frames = self.expand(in_handler).len();
            stack.frames = self.expand(&stack.frames);
        }
    }

    fn expand(&self, frames: &[Arc<Frame>]) -> Vec<Arc<Frame>> {
        let mut expanded = Vec::new();
        for old in frames {
            if old.build_id.as_ref() != Some(&self.build_id) {
                expanded.push(old.clone());
            } else if !old.inlined {
                expanded.extend(self.by_offset[&old.offset].iter().map(|new| {
                    let (module, build_id) = (old.module.clone(), old.build_id.clone());
                    Arc::new(Frame { module, build_id, ..new.clone() })
                }));
            }
        }
        expanded
    }
}
