//! Going back in a conversation, in every kind of cache.

use ggml_safe::{Chat, ChatOptions, Llama, Message, Resident, Role, Sampling};

use crate::support::{batched, difference, gpu, load_llama, synthetic};

/// The prompt ends with an empty reasoning, which earlier turns do not keep.
const TEMPLATE: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}\
                        {% if add_generation_prompt %}<|im_start|>assistant\n<think></think>{% endif %}";
const FAMILIES: [&str; 4] = ["llama", "window", "recurrent", "hybrid"];

fn start(llama: &Llama, reply_tokens: usize) -> Chat {
    start_sized(llama, reply_tokens, 4096)
}

fn start_sized(llama: &Llama, reply_tokens: usize, size: u32) -> Chat {
    let (template, max_tokens) = (Some(TEMPLATE.to_owned()), Some(reply_tokens));
    llama
        .chat(ChatOptions {
            context: batched(size, 32),
            template,
            sampling: Sampling::greedy(),
            max_tokens,
            ..ChatOptions::default()
        })
        .unwrap()
}

/// Asks, and returns how many tokens were evaluated beyond those that follow the first `kept` messages.
fn excess(chat: &mut Chat, question: &str, kept: usize) -> isize {
    let text = |message: &Message| {
        format!("<|im_start|>{}\n{}<|im_end|>\n", format!("{:?}", message.role).to_lowercase(), message.content)
    };
    let old: String = chat.messages()[..kept].iter().map(text).collect();
    let old = chat.context().model().vocabulary().tokenize_prompt(old.trim_end_matches("<|im_end|>\n")).unwrap().len();
    chat.reply(question).unwrap().text().unwrap();
    let info = chat.last_reply().unwrap();
    old as isize - (info.prompt_tokens - info.prompt_tokens_evaluated) as isize
}

/// The last reply must be that of a chat that reads everything afresh.
#[track_caller]
fn assert_as_afresh(chat: &Chat, family: &str) {
    let (earlier, last) = chat.messages().split_at(chat.messages().len() - 2);
    // Other options keep it from sharing the chat's cache.
    let mut fresh = start_sized(chat.context().model(), chat.options().max_tokens.unwrap(), 4095);
    fresh.set_messages(earlier.to_vec());
    assert_eq!(fresh.reply(&last[0].content).unwrap().text().unwrap(), last[1].content, "{family}");
    assert!(difference(fresh.context().logits().unwrap(), chat.context().logits().unwrap()) < 0.05, "{family}");
}

#[test]
fn over_fifty_turns_each_family_evaluates_only_the_last_reply_and_the_new_message() {
    for family in FAMILIES {
        let mut chat = start(&load_llama(&gpu(), synthetic(&format!("{family}-toy"))), 3);
        for turn in 0..50_usize {
            assert!(
                excess(&mut chat, &format!("q{turn}"), (2 * turn).saturating_sub(1)) <= 1,
                "{family} in turn {turn}"
            );
            if turn % 24 == 1 {
                assert_as_afresh(&chat, family);
            }
        }
    }
}

#[test]
fn regenerating_editing_and_resuming_cost_only_the_end() {
    let (gpu, folder) = (gpu(), tempfile::tempdir().unwrap());
    for family in FAMILIES {
        // The reply is longer than the window's cache.
        let llama = load_llama(&gpu, synthetic(&format!("{family}-toy")));
        let mut chat = start(&llama, 280);
        chat.reply(&" a".repeat(300)).unwrap().text().unwrap();
        let first = chat.messages().to_vec();

        chat.set_messages(Vec::new());
        chat.park().unwrap();
        assert!(chat.reply(&first[0].content).unwrap().info().prompt_tokens_evaluated < 40, "{family}");
        chat.set_messages(Vec::new());
        // A restored window lies in other cells, so sums round differently, and a long reply would drift.
        assert_eq!(chat.reply(&first[0].content).unwrap().text().unwrap()[..40], first[1].content[..40], "{family}");

        chat.save(folder.path().join(family)).unwrap();
        drop(chat);
        let mut chat = start(&llama, 3);
        chat.resume(folder.path().join(family)).unwrap();
        for reply in ["one", "other"] {
            chat.set_messages(vec![first[0].clone(), Message::new(Role::Assistant, reply)]);
            assert!(excess(&mut chat, "And?", 1) <= 1, "{family}");
            assert_as_afresh(&chat, family);
        }
    }
}
