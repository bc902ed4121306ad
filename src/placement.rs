//! Says where a language model's work runs, and what sets its pace.

use ggml_safe::{Bytes, Device, Plan};

pub fn describe(plan: &Plan, device: Device) -> String {
    let (layers, on_gpu) = (plan.facts.layers(), plan.gpu_layers());
    let shape = format!("a context of {} and batches of {}", plan.context_size(), plan.batch());
    if device == Device::Cpu {
        return format!("llm: all on the CPU, with {shape}; its cores limit prompts, and the speed of RAM generation");
    }
    if on_gpu >= layers {
        return format!(
            "llm: all {layers} layers on {device}, with {shape}; its cores limit prompts, and the speed of its memory generation"
        );
    }
    let in_ram = Bytes(plan.estimate.host.weights);
    format!(
        "llm: {on_gpu} of {layers} layers on {device}, with {shape}\n  \
         prompts run on {device}, limited by the link, which carries {in_ram} of weights for each batch\n  \
         generation runs {} layers on the CPU, limited by the speed of RAM, while {device} mostly waits",
        layers - on_gpu
    )
}
