//! Conversations where the budget of RAM is too small to keep them all.

use std::thread;

use ggml_safe::{Error, Gpu, MIB, Resident};

use crate::assert_fails;
use crate::batching::{load, say, start, text};
use crate::support::{batched, budget_with, builder, tokens};

fn within(room_kib: u64, ram: u64) -> Gpu {
    builder().budget(budget_with(room_kib << 10)).host_budget(ram).build().unwrap()
}

#[test]
fn sim_chats_that_fit_only_one_at_a_time_take_turns() {
    let llama = load(&within(11_000, 0), "llama");
    let (mut first, mut second) = (start(&llama, None, 8), start(&llama, None, 8));
    let open = first.reply("Hi").unwrap();
    say(&mut second, &text(1, 150));
    open.text().unwrap();
    let llama = &llama;
    thread::scope(|scope| {
        (0..4).for_each(|seed| _ = scope.spawn(move || say(&mut start(llama, None, 8), &text(seed, 150))))
    });
}

#[test]
fn sim_a_prompt_that_fits_nowhere_fails_alone() {
    let llama = load(&within(12_000, 0), "llama");
    let mut short = start(&llama, None, 200);
    let mut reply = short.reply("Hi").unwrap();
    thread::scope(|scope| {
        scope.spawn(|| assert_fails!(start(&llama, None, 8).reply(&text(1, 1900)), Error::OutOfHostMemory { .. }));
        reply.finish().unwrap();
    });
}

#[test]
fn sim_idle_conversations_keep_to_what_pages_leave_and_make_way_for_them() {
    let gpu = builder().host_budget(8 * MIB).build().unwrap();
    let llama = load(&gpu, "llama");
    let (mut context, mut chats) =
        (llama.context(batched(2048, 64)).unwrap(), [(); 4].map(|()| start(&llama, None, 2)));
    context.evaluate(&tokens(1700)).unwrap();
    for round in 0..2 {
        for (index, chat) in chats.iter_mut().enumerate() {
            say(chat, &text(index, if round == 0 { 350 } else { 5 }));
            assert!(gpu.status().host <= 8 * MIB);
        }
        context.park().unwrap();
    }
}

#[test]
fn sim_an_idle_conversation_that_cannot_be_copied_does_not_block_the_card() {
    let gpu = within(16_500, MIB);
    let (mut long, mut other) = (start(&load(&gpu, "llama"), None, 2), start(&load(&gpu, "moe"), None, 2));
    say(&mut long, &text(1, 1400));
    say(&mut other, "Hi");
    say(&mut long, "And?");
    gpu.release().unwrap();
}
