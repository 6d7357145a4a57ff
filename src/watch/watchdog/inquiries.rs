//! Hands lock waits to the thread that searches for their holders, without ever waiting for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};

use crate::sys::clock::Stamp;
use crate::sys::thread::{self, Priority};
use crate::watch::detector::{Detector, DetectorId};
use crate::watch::episode::Update;
use crate::watch::sampler::BlockedSample;
use crate::watch::sampler::holder::{Budget, Inquiry, Searcher, Ticket};
use crate::watch::state::WatchState;

/// How many waits the searcher may have yet to look at. Others are offered again at their next sample.
const QUEUE_SIZE: usize = 256;

pub struct Inquiries {
    watch: Arc<WatchState>,
    /// The newest inquiry of each thread.
    newest: BTreeMap<DetectorId, Arc<Inquiry>>,
    budget: Arc<Budget>,
    /// The searcher's thread is started by the first lock wait, and ends when this is dropped.
    searcher: Option<SyncSender<Option<Ticket>>>,
}

impl Inquiries {
    pub fn new(watch: Arc<WatchState>) -> Self {
        Self { watch, newest: BTreeMap::new(), budget: Arc::default(), searcher: None }
    }

    /// Notes that the dispatch which began at `start` has just been seen waiting for a lock.
    pub fn open(
        &mut self,
        detector: &dyn Detector,
        start: Stamp,
        wait: &BlockedSample,
    ) -> Option<()> {
        let id = detector.identity().id;
        self.budget.allows(start, Stamp::now()).then_some(())?;
        if self.newest.get(&id).is_none_or(|inquiry| inquiry.start != start) {
            self.newest.insert(id, Inquiry::new(detector.binding()?.thread, start));
        }
        let ticket = self.newest[&id].ticket(wait)?;
        self.searcher = self.searcher.take().or_else(|| self.start_searcher());
        self.searcher.as_ref()?.try_send(Some(ticket)).ok()
    }

    /// The inquiry into the update's stall, if there is one.
    pub fn of(&mut self, detector: &dyn Detector, update: &Update) -> Option<Arc<Inquiry>> {
        let id = detector.identity().id;
        let inquiry = self.newest.get(&id).filter(|it| it.start == update.start)?.clone();
        if !update.is_ongoing && update.kind.is_dispatch() {
            self.newest.remove(&id);
            // The analyst is about to wait for the search, whose next step may be far off.
            self.searcher.iter().for_each(|searcher| drop(searcher.try_send(None)));
        }
        Some(inquiry)
    }

    pub fn forget(&mut self, detector: &dyn Detector) {
        self.newest.remove(&detector.identity().id);
    }

    fn start_searcher(&self) -> Option<SyncSender<Option<Ticket>>> {
        let (sender, tickets) = mpsc::sync_channel(QUEUE_SIZE);
        let (watch, budget) = (self.watch.clone(), self.budget.clone());
        let search =
            move || Searcher::new(watch.target.clone(), &watch.detectors, &budget).run(&tickets);
        thread::spawn("holder", Priority::Interactive, search).ok().map(|_| sender)
    }
}
