//! Random sequences of calls match a twin that is never evicted, and keep to the budget.

use fastrand::Rng;
use ggml_safe::{Context, Gpu, MIB, Resident};

use crate::support::{self, batched, bits, builder, gpu, synthetic};

const FAMILIES: [&str; 5] = ["llama", "moe", "window", "recurrent", "hybrid"];

fn load(gpu: &Gpu, family: &str) -> Context {
    let options = batched(512, 16);
    support::load_llama(gpu, synthetic(&format!("{family}-toy"))).context(options).unwrap()
}

fn run_sequence(seed: u64) {
    let (mut random, twin_gpu) = (Rng::with_seed(seed), gpu());
    let gpu = builder().budget(48 * MIB).virtual_memory(!seed.is_multiple_of(4)).build().unwrap();
    let simulator = gpu.simulator().unwrap();
    let mut slots: [Option<(Context, Context)>; 4] = Default::default();

    for step in 0..60 {
        let (index, action) = (random.usize(..4), random.u8(..13));
        let (context, twin) =
            slots[index].get_or_insert_with(|| (load(&gpu, FAMILIES[index]), load(&twin_gpu, FAMILIES[index])));
        match action {
            0 => context.park().unwrap(),
            1 => context.model().park().unwrap(),
            2 => context.restore().unwrap(),
            3 => context.prefetch(),
            4 => gpu.release().unwrap(),
            5 => gpu.set_budget(random.u64(38..=48) * MIB).unwrap(),
            6 => slots[index] = None,
            12 => context.pin().map(|()| context.unpin()).unwrap(),
            7 => {
                let length = random.usize(..=context.tokens().len());
                context.truncate(length);
                twin.truncate(length);
            }
            _ => {
                let tokens: Vec<_> = (0..random.usize(1..20)).map(|_| random.u32(..1024)).collect();
                assert!(
                    bits(context.evaluate(&tokens).unwrap()) == bits(twin.evaluate(&tokens).unwrap()),
                    "seed {seed}, step {step}"
                );
            }
        }
        assert!(simulator.stats().used <= gpu.status().budget, "seed {seed}, step {step}");
    }
    assert!(simulator.stats().peak <= 48 * MIB && simulator.stats().bytes_out > 0, "seed {seed}");
}

#[test]
fn sim_random_sequences_match_a_twin_that_is_never_evicted() {
    (0..12).for_each(run_sequence);
}
