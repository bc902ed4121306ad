//! One sequence in a cache: going back in it, and moving it to and from the shelf.

use std::ops::Range;
use std::sync::{Arc, Weak};

use super::{MemberId, Spec};
use crate::Result;
use crate::llama::Token;
use crate::llama::cache::{Cache, Part, Sequence};
use crate::llama::checkpoints::Checkpoints;
use crate::llama::shelf::{Blob, Entry, Piece, common_length};
use crate::owner::Turn;

/// No lane has this id. A range of tokens is saved and loaded as a sequence of its own.
const SPARE: Sequence = 63;
/// Taking a prefix loads at most this many tokens in vain.
const LONGEST_PIECE: usize = 1024;
/// Each piece takes a copy for each layer, so this many short ones in a row are saved again as one.
const MOST_SHORT_PIECES: usize = 4;
/// Fewer tokens of another conversation are evaluated sooner than they are loaded.
pub(super) const LEAST_REUSE: usize = 32;

/// What a file keeps of a sequence.
pub(crate) struct Saved<T> {
    pub state: T,
    /// With the length of the sequence when it was taken.
    pub checkpoint: Option<(usize, T)>,
}

#[derive(Debug, Default)]
pub(super) struct Lane {
    pub id: Sequence,
    /// Whose reply is under way in it.
    pub user: Option<MemberId>,
    /// Those that the cache holds.
    pub tokens: Vec<Token>,
    /// See [`Entry::settled`].
    pub settled: usize,
    /// Where it parts from another conversation. More are likely to, so that gets a checkpoint.
    fork: usize,
    checkpoints: Checkpoints<Arc<Blob>>,
    /// Its beginning, as far as the shelf has that.
    pieces: Vec<Piece<Weak<Blob>>>,
    is_shelved: bool,
    /// RAM that has been got ready for shelving it.
    pub blanks: Vec<Blob>,
}

impl Lane {
    pub fn new(id: Sequence) -> Self {
        Self { id, ..Self::default() }
    }

    pub fn empty(&mut self, cache: &mut Cache) {
        cache.shorten(self.id, 0);
        *self = Self { user: self.user, ..Self::new(self.id) };
    }

    /// Keeps at most `length` tokens: fewer if only a checkpoint goes back that far, and none if nothing does.
    pub fn truncate(&mut self, turn: &Turn<'_>, cache: &mut Cache, length: usize) {
        if length >= self.tokens.len() {
            return;
        }
        let restore = |(length, state): &(usize, Arc<Blob>), cache: &mut Cache| {
            cache.load(turn, self.id, Part::Checkpoint, state.memory.as_slice(), *length).then_some(*length)
        };
        let kept = if cache.shorten(self.id, length) {
            Some(length)
        } else {
            self.checkpoints.up_to(length).and_then(|latest| restore(latest, cache))
        };
        let Some(length @ 1..) = kept else {
            return self.empty(cache);
        };
        self.tokens.truncate(length);
        self.checkpoints.truncate(length);
        self.pieces.truncate(self.pieces.partition_point(|piece| piece.end < length) + 1);
        self.pieces.iter_mut().for_each(|piece| piece.end = piece.end.min(length));
        (self.settled, self.is_shelved) = (self.settled.min(length), false);
    }

    /// Holds as many of these tokens as it can without evaluating any, and no others. What it held is not lost if
    /// that was another conversation.
    pub fn seek(&mut self, turn: &Turn<'_>, spec: &Spec, cache: &mut Cache, tokens: &[Token]) {
        let common = common_length(&self.tokens, tokens);
        if common < self.settled {
            self.shelve(spec, cache);
        }
        let Some((entry, fork)) = spec.gpu().shelf().best_for(spec.id, tokens) else {
            return self.truncate(turn, cache, common);
        };
        let reusable = entry.reusable(tokens);
        let least_gain = if reusable >= entry.settled { 1 } else { LEAST_REUSE };
        // Truncating first would cost a checkpoint's copy for nothing.
        if reusable < common + least_gain {
            self.truncate(turn, cache, common);
        }
        if reusable >= self.tokens.len().min(common) + least_gain {
            self.take(turn, cache, &entry, common, reusable);
        }
        self.fork = if fork >= self.tokens.len() + LEAST_REUSE { fork } else { 0 };
    }

    /// Takes `length` tokens from an entry, of which it has `common` already.
    fn take(&mut self, turn: &Turn<'_>, cache: &mut Cache, entry: &Entry, common: usize, length: usize) {
        if let Some(checkpoints) = &entry.checkpoints {
            self.replace(turn, cache, &entry.tokens, entry.pieces[0].state.memory.as_slice(), checkpoints.clone());
            return self.truncate(turn, cache, length);
        }
        let held = entry.pieces.partition_point(|piece| piece.end <= common);
        self.truncate(turn, cache, held.checked_sub(1).map_or(0, |last| entry.pieces[last].end));
        self.pieces = entry.pieces[..held].iter().map(weaken).collect();
        for piece in &entry.pieces[held..] {
            let (start, end) = (self.tokens.len(), piece.end.min(length));
            let is_loaded = start < end && cache.load(turn, SPARE, Part::Whole, piece.state.memory.as_slice(), end);
            if is_loaded {
                cache.share(SPARE, self.id, start..end);
                self.tokens.extend(&entry.tokens[start..end]);
                self.pieces.push(Piece { end, ..weaken(piece) });
            }
            cache.shorten(SPARE, 0);
            if !is_loaded {
                break;
            }
        }
        self.is_shelved = false;
    }

    fn replace(
        &mut self,
        turn: &Turn<'_>,
        cache: &mut Cache,
        tokens: &[Token],
        state: &[u8],
        checkpoints: Checkpoints<Arc<Blob>>,
    ) {
        self.empty(cache);
        if cache.load(turn, self.id, Part::Whole, state, tokens.len()) {
            (self.tokens, self.checkpoints) = (tokens.to_vec(), checkpoints);
        } else {
            self.empty(cache);
        }
    }

    /// Puts as much of it on the shelf as there is room for. If it can be cut anywhere, only what is new is copied.
    pub fn shelve(&mut self, spec: &Spec, cache: &mut Cache) {
        if std::mem::replace(&mut self.is_shelved, true) || !spec.is_shared {
            return;
        }
        let pieces = if spec.cuts_anywhere {
            self.save_pieces(spec, cache)
        } else {
            let whole =
                (!self.tokens.is_empty()).then(|| save(spec, cache, self.id, Part::Whole, &mut self.blanks)).flatten();
            Vec::from_iter(whole.map(|state| Piece { state, end: self.tokens.len(), saved_end: self.tokens.len() }))
        };
        if let Some(end) = pieces.last().map(|last| last.end) {
            let (tokens, settled) = (self.tokens[..end].to_vec(), self.settled.clamp(1, end));
            let checkpoints = (!spec.cuts_anywhere).then(|| self.checkpoints.clone());
            spec.gpu().shelf().put(spec.id, Entry { tokens, settled, pieces, checkpoints });
        }
    }

    /// The size of each blob that shelving it would take.
    pub fn unsaved(&self, spec: &Spec, cache: &mut Cache) -> Vec<usize> {
        let size = |cache: &Cache, sequence| cache.state_size(sequence, Part::Whole).ok();
        if !spec.cuts_anywhere {
            return Vec::from_iter(size(cache, self.id));
        }
        let sizes =
            self.new_pieces(&self.kept_pieces()).map(|range| self.as_spare(cache, range, |cache| size(cache, SPARE)));
        sizes.flatten().collect()
    }

    /// Those that need not be saved again.
    fn kept_pieces(&self) -> Vec<Piece> {
        let alive = self
            .pieces
            .iter()
            .map_while(|&Piece { ref state, end, saved_end }| Some(Piece { state: state.upgrade()?, end, saved_end }));
        let mut pieces = Vec::from_iter(alive);
        let start_of = |pieces: &[Piece], index: usize| index.checked_sub(1).map_or(0, |before| pieces[before].end);
        // One that is mostly another conversation's would keep all of that in RAM, and load it every time.
        let last_start = start_of(&pieces, pieces.len().saturating_sub(1));
        pieces.pop_if(|last| last.saved_end - last.end > last.end - last_start);
        if let Some(first) = pieces.len().checked_sub(MOST_SHORT_PIECES)
            && self.tokens.len() - start_of(&pieces, first) <= LONGEST_PIECE
        {
            pieces.truncate(first);
        }
        pieces
    }

    fn new_pieces(&self, kept: &[Piece]) -> impl Iterator<Item = Range<usize>> + use<> {
        let (first, length) = (kept.last().map_or(0, |last| last.end), self.tokens.len());
        (first..length).step_by(LONGEST_PIECE).map(move |start| start..length.min(start + LONGEST_PIECE))
    }

    fn as_spare<T>(&self, cache: &mut Cache, tokens: Range<usize>, read: impl FnOnce(&Cache) -> T) -> T {
        cache.share(self.id, SPARE, tokens);
        let result = read(cache);
        cache.shorten(SPARE, 0);
        result
    }

    fn save_pieces(&mut self, spec: &Spec, cache: &mut Cache) -> Vec<Piece> {
        let (mut pieces, mut blanks) = (self.kept_pieces(), std::mem::take(&mut self.blanks));
        for Range { start, end } in self.new_pieces(&pieces) {
            match self.as_spare(cache, start..end, |cache| save(spec, cache, SPARE, Part::Whole, &mut blanks)) {
                Some(state) => pieces.push(Piece { state, end, saved_end: end }),
                None => break,
            }
        }
        self.pieces = pieces.iter().map(weaken).collect();
        pieces
    }

    /// Call before evaluating more. Takes any checkpoint that is due, and returns the length at which the next one is.
    pub fn pass_checkpoint(&mut self, spec: &Spec, cache: &Cache) -> usize {
        let (length, due) = (self.tokens.len(), [self.fork, self.settled]);
        if !(cache.is_recurrent() || cache.window() > 0) {
            return usize::MAX;
        }
        if due.contains(&length) && self.checkpoints.up_to(length).map_or(0, |(latest, _)| *latest) < length {
            self.checkpoints.add(length, || save(spec, cache, self.id, Part::Checkpoint, &mut self.blanks));
        }
        due.into_iter().filter(|&next| next > length).min().unwrap_or(usize::MAX)
    }

    pub fn extend(&mut self, tokens: &[Token]) {
        self.tokens.extend(tokens);
        self.is_shelved = false;
    }

    /// Call after a batch has failed.
    pub fn recover(&mut self, cache: &mut Cache) {
        let length = self.tokens.len();
        if cache.is_recurrent() || !cache.shorten(self.id, length) || !cache.ends_at(self.id, length) {
            self.empty(cache);
        }
    }

    pub fn export(&self, cache: &Cache) -> Result<Saved<Vec<u8>>> {
        let mut state = vec![0; cache.state_size(self.id, Part::Whole)?];
        cache.save(self.id, Part::Whole, &mut state)?;
        let latest = self.checkpoints.up_to(self.tokens.len());
        Ok(Saved { state, checkpoint: latest.map(|(length, state)| (*length, state.memory.as_slice().to_vec())) })
    }

    /// If llama.cpp refuses the state, the lane is empty.
    pub fn import(&mut self, turn: &Turn<'_>, spec: &Spec, cache: &mut Cache, tokens: &[Token], saved: Saved<&[u8]>) {
        let mut checkpoints = Checkpoints::default();
        if let Some((length, state @ [_, ..])) = saved.checkpoint.filter(|(length, _)| *length <= tokens.len()) {
            checkpoints.add(length, || {
                let mut blob = Blob::new(spec.gpu(), state.len())?;
                blob.memory.bytes().copy_from_slice(state);
                Some(Arc::new(blob))
            });
        }
        self.shelve(spec, cache);
        self.replace(turn, cache, tokens, saved.state, checkpoints);
        // A file does not say where its last reply begins, and with too few another conversation would take its place.
        self.settled = self.tokens.len();
    }
}

/// `None` for want of RAM. The tokens are then evaluated again when they are needed.
fn save(spec: &Spec, cache: &Cache, sequence: Sequence, part: Part, blanks: &mut Vec<Blob>) -> Option<Arc<Blob>> {
    let size = cache.state_size(sequence, part).ok()?;
    let blank = blanks.iter().position(|blank| blank.memory.as_slice().len() == size);
    let mut blob = blank.map(|index| blanks.swap_remove(index)).or_else(|| Blob::new(spec.gpu(), size))?;
    cache.save(sequence, part, blob.memory.bytes()).ok().map(|()| Arc::new(blob))
}

fn weaken(piece: &Piece) -> Piece<Weak<Blob>> {
    Piece { state: Arc::downgrade(&piece.state), end: piece.end, saved_end: piece.saved_end }
}
