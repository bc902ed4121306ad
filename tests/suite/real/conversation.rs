//! The sample conversation on trained models, in turns.

use ggml_safe::sim::Faults;

use super::words;
use crate::support::{Models, builder};
use crate::turns::assert_takes_turns;

fn models() -> Models {
    Models { whisper: super::whisper(), llm: super::llm(), context: 1024 }
}

fn assert_conversation(is_paged: bool) {
    let exchanges = assert_takes_turns(&models(), is_paged);
    assert_eq!(words(&exchanges[1].transcript), "what is my favorite color");

    // New are the reply's last token, the marks around two messages, and the question.
    let gpu = builder().build().unwrap();
    let llama = crate::support::load_llama(&gpu, super::llm());
    for exchange in &exchanges[1..] {
        let marked =
            format!("<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n", exchange.transcript);
        let new = llama.vocabulary().tokenize_prompt(&marked).unwrap().len();
        assert!((new..=new + 1).contains(&exchange.evaluated), "{new} are new: {exchange:?}");
    }
}

#[test]
fn three_spoken_turns_within_a_tight_budget_evaluate_only_their_new_tokens() {
    assert_conversation(true);
}

#[test]
fn three_spoken_turns_work_without_virtual_memory() {
    assert_conversation(false);
}

#[test]
fn sim_the_conversation_changes_if_restores_are_skipped() {
    let models = models();
    let (expected, budget) = models.reference(true);
    let mut pair = models.load(builder().budget(budget).build().unwrap());
    assert_eq!(pair.exchange(1).unwrap(), expected[0]);
    pair.gpu.release().unwrap();
    pair.gpu.simulator().unwrap().set_faults(Faults { skip_restores: true, ..Faults::default() });
    let reply = pair.chat.reply(&expected[1].transcript).and_then(ggml_safe::Reply::text);
    assert_ne!(reply.ok().as_ref(), Some(&expected[1].reply));
}
