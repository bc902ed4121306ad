//! Compares each budget's measurement with the resident one.

use std::fmt;

use ggml_safe::{Bytes, DeviceInfo, LinkSpeed};
use serde_json::{Value, json};

use super::workload::Measurement;

pub struct Report {
    pub info: DeviceInfo,
    /// `None` on the CPU.
    pub link: Option<LinkSpeed>,
    pub resident: Measurement,
    pub budgets: Vec<Measurement>,
}

struct Comparison {
    overhead_ms: f64,
    voice_overhead_ms: f64,
    shortfall: u64,
    /// The time that the link needs to bring the shortfall in for each model.
    link_ms: f64,
    is_identical: bool,
}

impl Report {
    fn compare(&self, run: &Measurement) -> Comparison {
        let resident = &self.resident;
        let shortfall =
            (resident.reserved_bytes + resident.model_bytes.iter().sum::<u64>()).saturating_sub(run.budget_bytes);
        Comparison {
            overhead_ms: run.rounds.total().median() - resident.rounds.total().median(),
            voice_overhead_ms: run.voice_ms.median() - resident.voice_ms.median(),
            shortfall,
            link_ms: self.link.map_or(0.0, |link| 2e3 * shortfall as f64 / link.to_device),
            is_identical: run.rounds.logits == resident.rounds.logits,
        }
    }

    pub fn as_json(&self) -> Value {
        let describe = |run: &Measurement| {
            let (mut object, comparison) = (json!(run), self.compare(run));
            object["round_ms"] = json!(run.rounds.total());
            object["overhead_ms"] = json!(comparison.overhead_ms);
            object["voice_overhead_ms"] = json!(comparison.voice_overhead_ms);
            object["shortfall_bytes"] = json!(comparison.shortfall);
            object["link_ms"] = json!(comparison.link_ms);
            object["logits_identical"] = json!(comparison.is_identical);
            object
        };
        json!({
            "device": self.info.device.to_string(),
            "description": self.info.description,
            "link_bytes_per_second": self.link.map(|link| json!({ "in": link.to_device, "out": link.from_device })),
            "resident": describe(&self.resident),
            "budgets": self.budgets.iter().map(describe).collect::<Vec<_>>(),
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { info, resident, .. } = self;
        writeln!(out, "{} ({}); medians, with the least and the most", info.device, info.description)?;
        if let Some(link) = self.link {
            writeln!(out, "link: {:.1} GB/s in, {:.1} GB/s out", link.to_device / 1e9, link.from_device / 1e9)?;
        }
        writeln!(out, "\nthe default budget")?;
        writeln!(
            out,
            "  loading     whisper {:.0} ms, llm {:.0} ms",
            resident.whisper_load_ms.median(),
            resident.llm_load_ms.median()
        )?;
        write_times(out, resident)?;
        if resident.rounds.bytes_in > 0 {
            writeln!(out, "  the models do not fit together, so this run already takes turns")?;
        }
        for run in &self.budgets {
            let Comparison { overhead_ms, voice_overhead_ms, shortfall, link_ms, is_identical } = self.compare(run);
            let [budget, shortfall, peak] = [run.budget_bytes, shortfall, run.peak_vram_bytes].map(Bytes);
            writeln!(out, "\nbudget {budget}: {shortfall} short, peak {peak}")?;
            write_times(out, run)?;
            writeln!(
                out,
                "  moved       {} in and {} out in a round",
                Bytes(run.rounds.bytes_in),
                Bytes(run.rounds.bytes_out)
            )?;
            writeln!(
                out,
                "  overhead    {overhead_ms:.1} ms a round, and {voice_overhead_ms:.1} ms to the first token"
            )?;
            writeln!(out, "  link        {link_ms:.1} ms to bring the shortfall in twice")?;
            writeln!(out, "  logits      {}", if is_identical { "identical" } else { "DIFFERENT" })?;
        }
        Ok(())
    }
}

fn write_times(out: &mut fmt::Formatter<'_>, run: &Measurement) -> fmt::Result {
    let rounds = &run.rounds;
    let rows = [
        ("round", &rounds.total()),
        ("  whisper", &rounds.whisper_ms),
        ("  prompt", &rounds.prompt_ms),
        ("  generate", &rounds.generate_ms),
        ("voice", &run.voice_ms),
        ("speech", &run.transcribe_alone_ms),
        ("  arriving", &run.transcribe_arriving_ms),
        ("wake", &run.wake_ms),
    ];
    rows.into_iter().try_for_each(|(name, times)| writeln!(out, "  {name:<12}{times}"))
}
