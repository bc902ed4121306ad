//! Gives each running conversation a lane: in a cache to itself while it is alone, and otherwise in one for batches.

use std::time::{Duration, Instant};

use super::engine::Engine;
use super::lane::{LEAST_REUSE, Lane};
use super::queue::{Request, Served};
use super::rota::Rota;
use super::{MemberId, Spec};
use crate::llama::Token;
use crate::llama::cache::Cache;
use crate::llama::shelf::{Blob, common_length};
use crate::owner::{Owner, Turn};
use crate::{Error, Result};

/// How long conversations take turns after there was no memory for a batch.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Engines {
    solo: Engine,
    batch: Option<Engine>,
    batch_failed_at: Option<Instant>,
    /// The tokens that conversations may have together, as of when the latest one came.
    cells: usize,
    rota: Rota,
    /// Whose request the latest step was for, if it was for only one.
    pub alone: Option<MemberId>,
}

impl Engines {
    pub fn new(solo: Cache) -> Self {
        Self {
            solo: Engine::new(solo, 1),
            batch: None,
            batch_failed_at: None,
            cells: 0,
            rota: Rota::default(),
            alone: None,
        }
    }

    /// Evaluates one batch. It serves nobody if those whose turn it is have not asked yet.
    pub fn step(&mut self, turn: &Turn<'_>, owner: &Owner, spec: &Spec, requests: &[Request]) -> Result<Vec<Served>> {
        loop {
            match self.try_step(turn, owner, spec, requests) {
                Err(error @ Error::OutOfHostMemory { .. }) if self.batch.is_some() => {
                    if !spec.gpu().shelf().make_room_for(&error) {
                        self.stop_batching(spec, &error);
                    }
                }
                result => return result,
            }
        }
    }

    /// Each conversation may still fit by itself.
    fn stop_batching(&mut self, spec: &Spec, cause: &Error) {
        tracing::warn!("conversations take turns, because {cause}");
        if let Some(mut batch) = self.batch.take() {
            (0..batch.lanes.len()).for_each(|index| batch.vacate(spec, index));
        }
        self.batch_failed_at = Some(Instant::now());
    }

    /// Empties the cache of a conversation that is idle, and returns whether there was one.
    pub fn drop_idle(&mut self) -> bool {
        let has_one = self.has_idle();
        if has_one {
            self.solo.lanes[0].empty(&mut self.solo.cache);
        }
        has_one
    }

    pub fn has_idle(&self) -> bool {
        !self.solo.is_used() && !self.solo.lanes[0].tokens.is_empty()
    }

    fn try_step(&mut self, turn: &Turn<'_>, owner: &Owner, spec: &Spec, requests: &[Request]) -> Result<Vec<Served>> {
        let started = Instant::now();
        if requests.iter().any(|request| !self.rota.has_place(request.member)) {
            self.prepare_for(owner, spec, requests);
        }
        let lanes = self.batch.as_ref().map_or(1, |batch| batch.lanes.len());
        let admitted = self.rota.admit(started, requests, lanes, self.cells);
        let is_solo = match (&admitted[..], &self.batch) {
            ([], _) => return Ok(Vec::new()),
            (_, None) => true,
            ([only], Some(batch)) => self.solo.lanes[0].user.map_or(!batch.is_used(), |user| user == only.member),
            _ => false,
        };
        if !is_solo {
            self.make_room(spec, &admitted);
        }
        admitted.iter().for_each(|request| self.seat(turn, spec, is_solo, request));
        self.alone = is_solo.then_some(admitted[0].member);
        self.engine(is_solo).step(turn, spec, &admitted).inspect(|served| self.rota.record_step(Instant::now(), served))
    }

    fn engine(&mut self, is_solo: bool) -> &mut Engine {
        self.batch.as_mut().filter(|_| !is_solo).unwrap_or(&mut self.solo)
    }

    /// Makes the cache for batches when a second conversation comes.
    fn prepare_for(&mut self, owner: &Owner, spec: &Spec, requests: &[Request]) {
        let is_alone = requests.len() == 1 && self.solo.lanes[0].user.is_none_or(|user| user == requests[0].member);
        if is_alone && self.batch.as_ref().is_none_or(|batch| !batch.is_used()) {
            // One that does not grow takes its memory even while it is empty.
            self.batch.take_if(|_| !spec.grows);
            return;
        }
        if self.batch.is_none() && self.batch_failed_at.is_none_or(|then| then.elapsed() > REST_AFTER_FAILURE) {
            self.batch = spec.batch_engine(owner, &self.solo.cache);
            self.batch_failed_at = self.batch.is_none().then(Instant::now);
        }
        self.cells = self.batch.as_ref().map_or(0, |batch| spec.cells_together(owner, &batch.cache));
    }

    /// Moves those that have lost their place out of the batch, as far as the others need their lanes or cells.
    fn make_room(&mut self, spec: &Spec, admitted: &[&Request]) {
        let Some(batch) = &mut self.batch else {
            return;
        };
        let is_waiting =
            |lane: &Lane| lane.user.is_some_and(|user| admitted.iter().all(|request| request.member != user));
        let needed: usize = admitted.iter().map(|request| request.tokens.len()).sum();
        loop {
            let others = batch.lanes.iter().filter(|lane| is_waiting(lane));
            let (lanes, cells) =
                (admitted.len() + others.clone().count(), needed + others.map(|lane| lane.tokens.len()).sum::<usize>());
            let victim = batch.lanes.iter().position(|lane| lane.user.is_some_and(|user| !self.rota.has_place(user)));
            match victim.filter(|_| lanes > batch.lanes.len() || cells > self.cells) {
                Some(index) => batch.vacate(spec, index),
                None => return,
            }
        }
    }

    /// Afterwards its lane holds some of its beginning, and never its last token.
    fn seat(&mut self, turn: &Turn<'_>, spec: &Spec, is_solo: bool, request: &Request) {
        let (user, known) = (Some(request.member), &request.tokens[..request.tokens.len() - 1]);
        let is_new = self.engine(is_solo).lane_of(user).is_none();
        if is_new && spec.is_shared {
            self.offer(spec, is_solo, known, user);
        }
        let engine = self.engine(is_solo);
        let index = engine.lane_of(user).or(engine.lane_of(None)).unwrap_or(0);
        let lane = &mut engine.lanes[index];
        if is_new {
            // Whoever was here is in the middle of a reply, and needs all of it back.
            if lane.user.is_some() {
                lane.settled = lane.tokens.len();
            }
            lane.seek(turn, spec, &mut engine.cache, known);
        } else {
            lane.truncate(turn, &mut engine.cache, common_length(&lane.tokens, known));
        }
        (lane.user, lane.settled) = (user, request.settled);
    }

    /// Puts on the shelf what a newcomer could reuse from other lanes than the one that it is about to take.
    fn offer(&mut self, spec: &Spec, is_solo: bool, tokens: &[Token], user: Option<MemberId>) {
        let solo = Some(&mut self.solo).filter(|_| !is_solo);
        for engine in solo.into_iter().chain(&mut self.batch) {
            if let Some(index) = engine.lane_of(user) {
                engine.vacate(spec, index);
            }
            let common = |lane: &Lane| common_length(&lane.tokens, tokens);
            let best = engine.lanes.iter_mut().max_by_key(|lane| common(lane));
            if let Some(lane) = best.filter(|lane| common(lane) >= LEAST_REUSE.min(lane.settled)) {
                lane.shelve(spec, &mut engine.cache);
            }
        }
        // An idle conversation would keep its pages, and they would be fetched for every turn.
        if !is_solo && !self.solo.is_used() {
            self.solo.vacate(spec, 0);
        }
    }

    /// The size of each blob that a member's leaving the batch would take.
    pub fn unsaved(&mut self, spec: &Spec, member: MemberId) -> Vec<usize> {
        let sizes =
            |batch: &mut Engine| Some(batch.lanes[batch.lane_of(Some(member))?].unsaved(spec, &mut batch.cache));
        self.batch.as_mut().and_then(sizes).unwrap_or_default()
    }

    /// Call when a reply has ended. One that ran alone stays in its lane, and if `saves` goes on the shelf too.
    pub fn leave(&mut self, spec: &Spec, member: MemberId, saves: bool, blanks: Vec<Blob>) {
        self.rota.leave(member);
        if let Some(batch) = &mut self.batch
            && let Some(index) = batch.lane_of(Some(member))
        {
            batch.lanes[index].blanks = blanks;
            batch.vacate(spec, index);
        }
        let lane = &mut self.solo.lanes[0];
        if lane.user.take_if(|user| *user == member).is_some() && saves {
            lane.shelve(spec, &mut self.solo.cache);
        }
    }

    /// The lane for a conversation that is alone. Any reply that was under way there goes on from the shelf.
    pub fn take_solo(&mut self, spec: &Spec) -> (&mut Lane, &mut Cache) {
        if spec.is_shared && self.solo.is_used() {
            self.solo.vacate(spec, 0);
        }
        (&mut self.solo.lanes[0], &mut self.solo.cache)
    }
}
