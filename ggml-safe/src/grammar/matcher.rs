//! Follows a text through a grammar. It builds a deterministic automaton, but only the part that is reached.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{Grammar, Node, NodeId, invalid};
use crate::{Result, Token};

/// The stacks that one token may visit, which takes about a tenth of a second. Each node of the grammar adds a little.
const WORK_FOR_A_TOKEN: usize = 2_000_000;
const WORK_FOR_A_NODE: usize = 16;
/// A state's table takes about as much memory as this many stacks.
const WORK_FOR_A_STATE: usize = 64;
/// Past this much work, the states are forgotten, so that a long reply takes little memory.
const WORK_REMEMBERED: usize = 1_000_000;
const MAX_STACKS: usize = 8_000_000;

/// All readings of a text so far. It is valid until the matcher next accepts something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct State(u32);

impl State {
    /// The text has no reading.
    const DEAD: Self = Self(0);
    const UNKNOWN: Self = Self(u32::MAX);
}

type StackId = u32;
/// Nothing is left to match.
const EMPTY: StackId = StackId::MAX;

/// What is left to match in one reading: the rest of a node, and then another stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Stack {
    node: NodeId,
    /// The items or repetitions that are behind.
    done: u32,
    then: StackId,
}

#[derive(Debug)]
pub(crate) struct Matcher {
    nodes: Vec<Node>,
    stacks: IndexSet<Stack, FxBuildHasher>,
    /// The stacks of each state, in order. Each is empty or has a byte or a token on top.
    states: IndexSet<Box<[StackId]>, FxBuildHasher>,
    tables: Vec<[State; 256]>,
    current: State,
    /// What the current state does with whole tokens.
    token_stacks: Vec<StackId>,
    work_left: usize,
    work_remembered: usize,
}

impl Matcher {
    pub fn new(grammar: Grammar) -> Result<Self> {
        let mut matcher = Self {
            nodes: grammar.nodes,
            stacks: IndexSet::default(),
            states: IndexSet::default(),
            tables: Vec::new(),
            current: State::DEAD,
            token_stacks: Vec::new(),
            work_left: 0,
            work_remembered: 0,
        };
        matcher.add_state(Box::default());
        matcher.move_to(State::DEAD);
        let root = matcher.stack(grammar.root, 0, EMPTY);
        let start = matcher.expand(vec![root]);
        matcher.check()?;
        matcher.move_to(start);
        Ok(matcher)
    }

    pub fn state(&self) -> State {
        self.current
    }

    /// Whether the text so far has a reading.
    pub fn is_alive(&self) -> bool {
        self.current != State::DEAD
    }

    /// Whether the text may end here.
    pub fn is_complete(&self) -> bool {
        self.states[self.current.0 as usize].last() == Some(&EMPTY)
    }

    /// Whether the grammar names tokens here, so that bytes alone do not say what is allowed.
    pub fn names_tokens(&self) -> bool {
        !self.token_stacks.is_empty()
    }

    /// `None` if the byte is not allowed. Past the limit on work none is, so call [`check`](Self::check) afterwards.
    #[inline]
    pub fn step(&mut self, state: State, byte: u8) -> Option<State> {
        let next = match self.tables[state.0 as usize][usize::from(byte)] {
            State::UNKNOWN => self.find_step(state, byte),
            next => next,
        };
        (next != State::DEAD).then_some(next)
    }

    pub fn allows(&mut self, token: Token, bytes: &[u8]) -> bool {
        self.after(bytes) != State::DEAD || self.after_token(token).next().is_some()
    }

    /// Moves on by a token, or by plain bytes.
    pub fn accept(&mut self, token: Option<Token>, bytes: &[u8]) -> Result<()> {
        let mut next = self.after(bytes);
        if let Some(token) = token.filter(|_| self.names_tokens()) {
            let stacks = self.after_token(token).chain(self.states[next.0 as usize].iter().copied()).collect();
            next = self.expand(stacks);
        }
        self.check()?;
        self.move_to(next);
        Ok(())
    }

    pub fn check(&self) -> Result<()> {
        if self.work_left == 0 || self.stacks.len() > MAX_STACKS {
            return Err(invalid("a rule begins with itself, or the same text can be read in too many ways"));
        }
        Ok(())
    }

    fn after(&mut self, bytes: &[u8]) -> State {
        bytes.iter().try_fold(self.current, |state, &byte| self.step(state, byte)).unwrap_or(State::DEAD)
    }

    fn after_token(&self, found: Token) -> impl Iterator<Item = StackId> {
        self.token_stacks.iter().map(|&id| self.stacks[id as usize]).filter_map(move |stack| {
            matches!(self.nodes[stack.node as usize], Node::Token { token, is_negated } if (token == found) != is_negated)
                .then_some(stack.then)
        })
    }

    fn move_to(&mut self, state: State) {
        self.current = state;
        if self.work_remembered > WORK_REMEMBERED {
            let stacks = self.states[state.0 as usize].clone();
            self.states.truncate(1);
            self.tables.truncate(1);
            self.work_remembered = 0;
            self.current = self.add_state(stacks);
        }
        let stacks = self.states[self.current.0 as usize].iter().copied();
        self.token_stacks = stacks.filter(|&id| matches!(self.top(id), Some(Node::Token { .. }))).collect();
        self.work_left = WORK_FOR_A_TOKEN + WORK_FOR_A_NODE * self.nodes.len();
    }

    fn top(&self, id: StackId) -> Option<&Node> {
        self.stacks.get_index(id as usize).map(|stack| &self.nodes[stack.node as usize])
    }

    /// Also fills in the bytes around this one that no stack tells from it.
    #[cold]
    fn find_step(&mut self, state: State, byte: u8) -> State {
        if !self.spend(self.states[state.0 as usize].len()) {
            return State::DEAD;
        }
        let (mut low, mut high, mut next) = (u8::MIN, u8::MAX, Vec::new());
        for &id in &self.states[state.0 as usize] {
            match self.top(id) {
                Some(&Node::Byte(first, _)) if byte < first => high = high.min(first - 1),
                Some(&Node::Byte(_, last)) if last < byte => low = low.max(last + 1),
                Some(&Node::Byte(first, last)) => {
                    (low, high) = (low.max(first), high.min(last));
                    next.push(self.stacks[id as usize].then);
                }
                _ => {}
            }
        }
        let next = self.expand(next);
        if self.work_left > 0 {
            self.tables[state.0 as usize][usize::from(low)..=usize::from(high)].fill(next);
        }
        next
    }

    /// The state in which these stacks are left to match.
    fn expand(&mut self, mut pending: Vec<StackId>) -> State {
        let (mut seen, mut ready) = (FxHashSet::default(), Vec::new());
        let nodes = std::mem::take(&mut self.nodes);
        while let Some(id) = pending.pop().filter(|_| self.spend(1)) {
            if !seen.insert(id) {
                continue;
            }
            let Some(&Stack { node, done, then }) = self.stacks.get_index(id as usize) else {
                ready.push(EMPTY);
                continue;
            };
            match &nodes[node as usize] {
                Node::Byte(..) | Node::Token { .. } => ready.push(id),
                Node::Choice(items) => {
                    self.spend(items.len());
                    pending.extend(items.iter().map(|&item| self.stack(item, 0, then)));
                }
                Node::Sequence(items) => pending.push(match items[done as usize..] {
                    [] => then,
                    // Leaving the finished sequence out keeps the stack flat when a rule ends with itself.
                    [last] => self.stack(last, 0, then),
                    [item, ..] => {
                        let rest = self.stack(node, done + 1, then);
                        self.stack(item, 0, rest)
                    }
                }),
                &Node::Repeat { item, least, most } => {
                    pending.extend((done >= least).then_some(then));
                    if most.is_none_or(|most| done < most) {
                        // With no upper limit, counting past the lower one would only make new states.
                        let again = self.stack(node, done.saturating_add(1).min(most.unwrap_or(least)), then);
                        pending.push(self.stack(item, 0, again));
                    }
                }
            }
        }
        self.nodes = nodes;
        ready.sort_unstable();
        if self.work_left == 0 { State::DEAD } else { self.add_state(ready.into()) }
    }

    fn stack(&mut self, node: NodeId, done: u32, then: StackId) -> StackId {
        self.stacks.insert_full(Stack { node, done, then }).0 as StackId
    }

    fn add_state(&mut self, stacks: Box<[StackId]>) -> State {
        let (index, is_new) = self.states.insert_full(stacks);
        if is_new {
            self.tables.push([if index == 0 { State::DEAD } else { State::UNKNOWN }; 256]);
            self.spend(WORK_FOR_A_STATE);
        }
        State(index as u32)
    }

    fn spend(&mut self, work: usize) -> bool {
        self.work_remembered += work;
        self.work_left = self.work_left.saturating_sub(work);
        self.work_left > 0
    }
}
