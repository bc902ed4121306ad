//! Many conversations on one model: at once, and in turn.

use std::ops::ControlFlow;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use ggml_safe::{
    Chat, ChatOptions, Error, Gpu, Llama, Message, ReplyInfo, ReplyOptions, Resident, ResponderOptions, Role, Sampling,
    Stop,
};

use crate::assert_fails;
use crate::support::{
    self, StopOnDrop, batched, bits, builder, cpu, difference, gpu, load_llama, synthetic, wait_until,
};

const FAMILIES: [&str; 4] = ["llama", "window", "recurrent", "hybrid"];

pub fn load(gpu: &Gpu, family: &str) -> Llama {
    load_llama(gpu, synthetic(&format!("{family}-toy")))
}

pub fn start(llama: &Llama, system: Option<String>, max_tokens: usize) -> Chat {
    let (context, sampling, max_tokens) = (batched(2048, 64), Sampling::greedy(), Some(max_tokens));
    llama.chat(ChatOptions { context, system, sampling, max_tokens, ..ChatOptions::default() }).unwrap()
}

/// A token for each word, and no beginning in common with another seed's.
pub fn text(seed: usize, words: usize) -> String {
    (0..words).map(|index| format!(" {}", (b'a' + ((seed + index * (1 + seed / 26)) % 26) as u8) as char)).collect()
}

pub fn say(chat: &mut Chat, text: &str) -> ReplyInfo {
    chat.reply(text).unwrap().text().unwrap();
    chat.last_reply().unwrap().clone()
}

/// Its logits must be those of a context that reads the same tokens by itself.
#[track_caller]
fn assert_as_alone(chat: &Chat) {
    let mut alone = chat.context().model().context(batched(2048, 64)).unwrap();
    let difference = difference(alone.evaluate(chat.context().tokens()).unwrap(), chat.context().logits().unwrap());
    assert!(difference < 0.08, "{difference} in {}", chat.name());
}

fn together(llama: &Llama, count: usize) {
    let barrier = Barrier::new(count);
    let talk = |index| {
        let mut chat = start(llama, None, 12 + index);
        barrier.wait();
        let first = say(&mut chat, &text(index, 20 + 9 * index));
        let second = say(&mut chat, "And?");
        assert_eq!([first.tokens, second.tokens], [12 + index; 2]);
        assert!(second.prompt_tokens_evaluated <= second.prompt_tokens - first.prompt_tokens + 16, "{second:?}");
        chat
    };
    let chats: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || talk(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    chats.iter().for_each(assert_as_alone);
}

#[test]
fn chats_on_many_threads_get_their_own_results_in_every_kind_of_model() {
    for family in FAMILIES {
        together(&load(&gpu(), family), if family == "llama" { 18 } else { 6 });
    }
    together(&load(&builder().virtual_memory(false).build().unwrap(), "llama"), 6);
    together(&load(&cpu(), "llama"), 6);
}

#[test]
fn a_long_prompt_is_read_in_pieces_while_another_chat_streams_and_each_is_cancelled_alone() {
    let llama = load(&gpu(), "llama");
    let ((mut streaming, mut reading), streamed) =
        ((start(&llama, None, 2000), start(&llama, None, 2)), AtomicUsize::new(0));
    let (canceller, has_failed) = (streaming.canceller(), AtomicBool::new(false));
    thread::scope(|scope| {
        let stream = scope.spawn(|| {
            let mut reply = streaming.reply("Hi").unwrap();
            while !has_failed.load(Ordering::Relaxed) && reply.step().transpose()?.is_some() {
                streamed.fetch_add(1, Ordering::Relaxed);
            }
            Ok(())
        });
        let _stop = StopOnDrop(&has_failed);
        wait_until(|| streamed.load(Ordering::Relaxed) > 0);
        let (prompt, before) = (text(1, 1500), streamed.load(Ordering::Relaxed));
        let halfway = |done| if done < 0.5 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
        assert_fails!(reading.reply_with(&prompt, halfway), Error::Cancelled);
        assert!(streamed.load(Ordering::Relaxed) > before + 4 && !stream.is_finished());

        let mut reply = reading.reply(&prompt).unwrap();
        assert!(reply.info().prompt_tokens_evaluated < 800, "what it had read stays cached");
        canceller.cancel();
        assert_fails!(stream.join().unwrap(), Error::Cancelled);
        reply.finish().unwrap();
        assert_eq!(reply.info().stop, Stop::MaxTokens);
    });
    assert_as_alone(&reading);
}

#[test]
fn replies_can_be_read_in_turns_on_one_thread_and_from_a_callback() {
    let llama = load(&gpu(), "llama");
    let mut chats = [(); 3].map(|()| start(&llama, None, 8));
    let [first, second, third] = &mut chats;
    let nested = |_| ControlFlow::Continue(_ = say(third, "Hi"));
    let mut replies = [first.reply(&text(0, 30)).unwrap(), second.reply_with(&text(1, 100), nested).unwrap()];
    while replies.iter_mut().filter_map(|reply| reply.step()).map(Result::unwrap).count() > 0 {}
    drop(replies);
    chats.iter().for_each(assert_as_alone);
}

#[test]
fn conversations_in_turn_keep_their_caches_and_the_bits_that_they_have_alone() {
    for family in ["llama", "recurrent", "hybrid"] {
        let turn = |chat: &mut Chat, index, round| {
            let info = say(chat, &text(index + round, if round == 0 { 70 + 300 * index } else { 5 }));
            (info.prompt_tokens_evaluated, bits(chat.context().logits().unwrap()))
        };
        let llama = load(&gpu(), family);
        let alone = |index| {
            let mut chat = start(&llama, None, 4);
            [0, 1, 2, 3, 4, 5].map(|round| turn(&mut chat, index, round))
        };
        let (expected, mut chats) = ([0, 2, 4].map(alone), [(); 3].map(|()| start(&llama, None, 4)));
        for round in 0..6 {
            for (index, (chat, expected)) in chats.iter_mut().zip(&expected).enumerate() {
                let (evaluated, logits) = turn(chat, 2 * index, round);
                // The template's opening is reused, which moves the edges of the first prompt's batches.
                let is_same_split = index == 0 || family != "llama";
                assert!(evaluated <= expected[round].0, "{family} {index} {round}");
                assert!(!is_same_split || logits == expected[round].1, "{family} {index} {round}");
            }
        }
        chats.iter().for_each(assert_as_alone);
    }
}

#[test]
fn a_new_conversation_reuses_a_system_prompt_and_a_side_request_costs_none_its_cache() {
    for family in FAMILIES {
        let llama = load(&gpu(), family);
        let mut responder = llama.responder(ResponderOptions { context: batched(2048, 64), template: None }).unwrap();
        let options = ReplyOptions { sampling: Sampling::greedy(), max_tokens: Some(3), ..ReplyOptions::default() };
        let mut ask = |messages: &mut Vec<Message>, question: &str| {
            messages.push(Message::new(Role::User, question));
            let mut reply = responder.respond(messages, &options).unwrap();
            messages.push(reply.finish().unwrap());
            reply.info().prompt_tokens_evaluated
        };
        let mut main = vec![Message::new(Role::System, text(0, 600))];
        assert!(ask(&mut main, &text(1, 200)) > 800 && ask(&mut Vec::new(), &text(2, 100)) > 100);
        assert!(ask(&mut main, "And?") < 50, "{family}");

        // Where a cache cannot be cut anywhere, the first to part from the others leaves a checkpoint there.
        let costs = [3, 4].map(|seed| {
            let mut chat = start(&llama, Some(text(0, 600)), 3);
            let cost = say(&mut chat, &text(seed, 10)).prompt_tokens_evaluated;
            assert_as_alone(&chat);
            cost
        });
        assert!(costs[1] < 50 && (costs[0] < 50 || family != "llama"), "{family} {costs:?}");
        assert!(ask(&mut main, "So?") < 50, "{family}");
    }
}

#[test]
fn sim_a_turn_copies_only_its_new_tokens_and_the_oldest_conversations_leave_a_short_ram() {
    let gpu = builder().host_budget(4 << 20).build().unwrap();
    let (llama, copied) = (load(&gpu, "llama"), || gpu.simulator().unwrap().stats().bytes_out);
    let mut chats = [(); 4].map(|()| start(&llama, None, 2));
    let mut cost = |index: usize, text: &str| {
        let before = copied();
        let evaluated = say(&mut chats[index], text).prompt_tokens_evaluated;
        assert!(gpu.status().host <= 4 << 20);
        (evaluated, copied() - before)
    };
    let first = [0, 1, 2, 3].map(|index| cost(index, &text(index, 400)));
    let (evaluated, bytes) = cost(2, "And?");
    assert!(evaluated < 50 && bytes < first[2].1 / 5 && cost(0, "And?").0 > 400, "{evaluated} {bytes} {first:?}");
    assert_as_alone(&chats[0]);
    drop(chats);
    assert_eq!(gpu.status().host, 0);
}

#[test]
fn a_chat_is_saved_whole_while_another_is_in_the_middle_of_a_reply() {
    let (llama, folder) = (load(&support::gpu(), "llama"), tempfile::tempdir().unwrap());
    let [mut saved, mut running] = [(); 2].map(|()| start(&llama, None, 6));
    say(&mut saved, &text(0, 100));
    let mut reply = running.reply(&text(1, 100)).unwrap();
    reply.step().unwrap().unwrap();
    saved.save(folder.path().join("chat")).unwrap();
    reply.text().unwrap();
    assert_as_alone(&running);
    drop((saved, running));

    let mut resumed = start(&llama, None, 6);
    resumed.resume(folder.path().join("chat")).unwrap();
    assert!(say(&mut resumed, "And?").prompt_tokens_evaluated < 50);
    assert_as_alone(&resumed);
}

#[test]
fn a_resumed_conversation_is_not_taken_for_one_with_the_same_instructions() {
    let (llama, file) = (load(&gpu(), "hybrid"), tempfile::tempdir().unwrap());
    let (path, chat) = (file.path().join("chat"), || start(&llama, Some(text(1, 500)), 4));
    let mut saved = chat();
    say(&mut saved, &text(2, 200));
    saved.save(&path).unwrap();
    drop(saved);
    let (mut resumed, mut other) = (chat(), chat());
    resumed.resume(&path).unwrap();
    say(&mut other, "Hello");
    assert!(say(&mut resumed, "And?").prompt_tokens_evaluated < 50);
}
