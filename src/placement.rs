//! Says where a language model's work runs, and what sets its pace.

use ggml_safe::{Bytes, Device, Plan};

const FIXED: &str = "the cache takes all of its memory from the start";

pub fn describe(plan: &Plan, device: Device) -> String {
    let (layers, on_gpu) = (plan.facts.layers(), plan.gpu_layers());
    let shape = format!("a context of {} and batches of {}", plan.context_size(), plan.batch());
    if device == Device::Cpu {
        return format!(
            "llm: all on the CPU, with {shape}; its cores limit prompts, and the speed of RAM generation\n  {FIXED}"
        );
    }
    if on_gpu >= layers {
        return format!(
            "llm: all {layers} layers on {device}, with {shape}; its cores limit prompts, and the speed of its memory generation{}",
            cache(plan, device)
        );
    }
    let in_ram = Bytes(plan.estimate.host.weights);
    format!(
        "llm: {on_gpu} of {layers} layers on {device}, with {shape}\n  \
         prompts run on {device}, limited by the link, which carries {in_ram} of weights for each batch\n  \
         generation runs {} layers on the CPU, limited by the speed of RAM, while {device} mostly waits{}",
        layers - on_gpu,
        cache(plan, device)
    )
}

fn cache(plan: &Plan, device: Device) -> String {
    let each = Bytes(plan.estimate.per_thousand_tokens);
    match plan.full_speed_tokens {
        None => format!(
            "\n  {FIXED}, because it can grow only with all layers on a GPU that can map RAM into its address space"
        ),
        Some(_) if each.0 == 0 => String::new(),
        Some(tokens) if tokens == plan.context_size() => {
            format!("\n  the cache grows by {each} for each 1,000 tokens, and all of it fits on {device}")
        }
        Some(tokens) => format!(
            "\n  the cache grows by {each} for each 1,000 tokens; beyond about {tokens} it goes on more slowly, limited by the link, for as long as there is RAM"
        ),
    }
}
