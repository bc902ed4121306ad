//! A cache with its lanes, which evaluates one batch at a time.

use std::time::{Duration, Instant};

use super::lane::Lane;
use super::queue::{Request, Served};
use super::{MemberId, Spec};
use crate::Result;
use crate::llama::cache::{Cache, Run, Sequence};
use crate::owner::Turn;

/// While others are generating, a prompt is read in pieces that take about this long, so that their tokens keep coming.
const LONGEST_STEP: Duration = Duration::from_millis(100);
/// Below this many tokens, layers in RAM are not sent to the GPU.
const LEAST_PROMPT_PIECE: usize = 32;
const FIRST_PROMPT_PIECE: usize = 128;

#[derive(Debug)]
pub(super) struct Engine {
    pub cache: Cache,
    pub lanes: Vec<Lane>,
    /// The tokens of such a piece, going by the latest one.
    prompt_piece: usize,
}

impl Engine {
    pub fn new(cache: Cache, lanes: usize) -> Self {
        Self { cache, lanes: (0..lanes as Sequence).map(Lane::new).collect(), prompt_piece: FIRST_PROMPT_PIECE }
    }

    pub fn lane_of(&self, user: Option<MemberId>) -> Option<usize> {
        self.lanes.iter().position(|lane| lane.user == user)
    }

    pub fn is_used(&self) -> bool {
        self.lanes.iter().any(|lane| lane.user.is_some())
    }

    /// Moves a lane's conversation to the shelf.
    pub fn vacate(&mut self, spec: &Spec, index: usize) {
        let lane = &mut self.lanes[index];
        lane.shelve(spec, &mut self.cache);
        lane.empty(&mut self.cache);
        lane.user = None;
    }

    /// Each request has a lane, which holds some of its beginning.
    pub fn step(&mut self, turn: &Turn<'_>, spec: &Spec, requests: &[&Request]) -> Result<Vec<Served>> {
        let mut seated: Vec<_> =
            requests.iter().filter_map(|&request| Some((self.lane_of(Some(request.member))?, request))).collect();
        let remaining = |&(index, request): &(usize, &Request)| request.tokens.len() - self.lanes[index].tokens.len();
        let (batch, generating) = (spec.batch(), seated.iter().filter(|seat| remaining(seat) == 1).count());
        let mut room = if generating > 0 { batch.min(self.prompt_piece + generating) } else { batch };
        // The shortest go first, so that a long prompt holds up no short one.
        seated.sort_by_key(remaining);

        let mut runs = Vec::new();
        for (index, request) in seated {
            let lane = &mut self.lanes[index];
            let position = lane.tokens.len();
            let end = request.tokens.len().min(position + room).min(lane.pass_checkpoint(spec, &self.cache));
            let (tokens, outputs) = (&request.tokens[position..end], usize::from(end == request.tokens.len()));
            runs.extend((end > position).then_some(Run { sequence: lane.id, position, tokens, outputs }));
            room -= tokens.len();
        }
        // llama.cpp reuses a graph only for the same order.
        runs.sort_by_key(|run| run.sequence);

        let started = Instant::now();
        if let Err(error) = self.cache.decode(turn, &runs) {
            runs.iter().for_each(|run| self.lanes[run.sequence as usize].recover(&mut self.cache));
            return Err(error);
        }
        let total: usize = runs.iter().map(|run| run.tokens.len()).sum();
        tracing::trace!(
            conversations = runs.len(),
            tokens = total,
            micros = started.elapsed().as_micros(),
            "evaluated"
        );
        if total >= LEAST_PROMPT_PIECE {
            let fitting = (total as f64 * LONGEST_STEP.div_duration_f64(started.elapsed())) as usize;
            self.prompt_piece = fitting.min(batch).max(LEAST_PROMPT_PIECE);
        }
        runs.iter().for_each(|run| self.lanes[run.sequence as usize].extend(run.tokens));
        let (mut served, mut count) = (Vec::new(), 0);
        for run in runs {
            count += run.tokens.len();
            let (lane, row) =
                (&self.lanes[run.sequence as usize], (run.outputs > 0).then(|| self.cache.row(count - 1)).transpose()?);
            served.extend(lane.user.map(|member| Served {
                member,
                read: lane.tokens.len(),
                evaluated: run.tokens.len(),
                row,
            }));
        }
        Ok(served)
    }
}
