use super::super::table::{BufferId, Holder};
use super::*;

const A: OwnerId = OwnerId(1);
const B: OwnerId = OwnerId(2);
const C: OwnerId = OwnerId(3);

/// Adds a buffer of absent one-byte pages.
fn add(table: &mut Table, owner: OwnerId, kind: Kind, pages: usize) -> Vec<PageId> {
    table.owners.entry(owner).or_default();
    let buffer = BufferId(table.buffers.len());
    table.buffers.insert(
        buffer,
        Buffer { owner, kind, size: pages as u64, pages: vec![Page { size: 1, ..Page::default() }; pages] },
    );
    (0..pages).map(|index| PageId { buffer, index }).collect()
}

/// Makes every move for `pages`, one after another.
fn settle(table: &mut Table, usable: u64, user: OwnerId, urgency: Urgency, pages: &[PageId]) -> Vec<Move> {
    let mut moves = Vec::new();
    loop {
        let absent = pages.iter().filter(|&&page| table[page].place == Place::Absent);
        let Some(next) = next_move(table, usable, absent.map(|&page| Want { page, user, urgency })) else {
            return moves;
        };
        table[next.page].place = if next.action == Action::Restore { Place::Resident } else { Place::Absent };
        assert!(table.charged() <= usable);
        moves.push(next);
    }
}

fn run_graph(table: &mut Table, usable: u64, user: OwnerId, pages: &[PageId]) -> Vec<Move> {
    table.record_succession(user);
    table.record_graph(user, pages);
    table.lease(Holder::Backend(0), user, pages);
    let moves = settle(table, usable, user, Urgency::Demand, pages);
    assert!(table.are_resident(pages));
    table.end_lease(Holder::Backend(0));
    moves
}

fn removed(moves: &[Move]) -> Vec<(Action, PageId)> {
    moves.iter().filter(|step| step.action != Action::Restore).map(|step| (step.action, step.page)).collect()
}

#[test]
fn only_the_shortfall_goes_scratch_first_then_late_weights_then_state() {
    let mut table = Table::default();
    let [state, weights, scratch] =
        [(Kind::State, 2), (Kind::Weights, 2), (Kind::Compute, 1)].map(|(kind, pages)| add(&mut table, A, kind, pages));
    let other = add(&mut table, B, Kind::Weights, 4);
    run_graph(&mut table, 5, A, &[&weights[..], &state, &scratch].concat());

    let expected = [
        (Action::Discard, scratch[0]),
        (Action::Evict, weights[1]),
        (Action::Evict, weights[0]),
        (Action::Evict, state[1]),
    ];
    assert_eq!(removed(&run_graph(&mut table, 5, B, &other)), expected);
}

#[test]
fn scratch_of_a_running_call_is_saved_not_dropped() {
    let mut table = Table::default();
    let scratch = add(&mut table, A, Kind::Compute, 1);
    let other = add(&mut table, B, Kind::Weights, 1);
    run_graph(&mut table, 1, A, &scratch);
    table[A].turns = 1;

    assert_eq!(removed(&run_graph(&mut table, 1, B, &other)), [(Action::Evict, scratch[0])]);
}

#[test]
fn a_rotation_of_three_beats_least_recently_used() {
    let mut table = Table::default();
    let models = [A, B, C].map(|owner| (owner, add(&mut table, owner, Kind::Weights, 10)));
    let mut restores_in_round = || -> usize {
        let moves = models.iter().flat_map(|(owner, pages)| run_graph(&mut table, 20, *owner, pages));
        moves.filter(|step| step.action == Action::Restore).count()
    };
    restores_in_round();
    restores_in_round();

    // Least recently used would restore all 30 pages in every round.
    assert_eq!(restores_in_round() + restores_in_round(), 30);
}

#[test]
fn a_handover_takes_only_what_the_last_pass_has_finished_with() {
    let mut table = Table::default();
    let weights = add(&mut table, A, Kind::Weights, 4);
    let next = add(&mut table, B, Kind::Weights, 4);
    let (encoder, decoder) = weights.split_at(2);
    run_graph(&mut table, 4, A, encoder);
    run_graph(&mut table, 4, A, decoder);
    assert_eq!(settle(&mut table, 4, B, Urgency::Handover, &next), []);

    table[A].last_pass_since = Some(table.tick());
    run_graph(&mut table, 4, A, encoder);
    run_graph(&mut table, 4, A, decoder);
    settle(&mut table, 4, B, Urgency::Handover, &next);
    assert!(table.are_resident(decoder) && table.are_resident(&next[..2]));
}

#[test]
fn pinned_and_leased_pages_stay() {
    let mut table = Table::default();
    let [pinned, leased, wanted] = [A, B, C].map(|owner| add(&mut table, owner, Kind::Weights, 1));
    run_graph(&mut table, 2, A, &pinned);
    run_graph(&mut table, 2, B, &leased);
    table[A].pinned = true;
    table.lease(Holder::Backend(1), B, &leased);

    assert_eq!(settle(&mut table, 2, C, Urgency::Demand, &wanted), []);
}

#[test]
fn copies_are_made_ahead_of_the_shortfall_less_the_room_that_a_handover_makes() {
    let mut table = Table::default();
    let [small, large] = [(A, 20), (B, 30)].map(|(owner, pages)| add(&mut table, owner, Kind::Weights, pages));
    small.iter().chain(&large).for_each(|&page| table[page].contents.dirty = true);
    assert_eq!(future_victims(&table, 32), [&small[2..], &large[12..]].concat());

    table[A].is_one_shot = true;
    assert_eq!(future_victims(&table, 32), [&small[..], &large[16..]].concat());
    // Too much of it stays for a handover, so it makes no room.
    assert_eq!(future_victims(&table, 40), [&small[10..], &large[20..]].concat());
}
