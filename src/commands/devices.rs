//! `ggml-turns devices`: what this build can run on.

use anyhow::Result;
use ggml_safe::{Bytes, Device, DeviceInfo, host};
use serde_json::json;

use crate::console;

#[derive(clap::Args)]
pub struct Devices {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

impl Devices {
    pub fn run(self) -> Result<()> {
        let devices = ggml_safe::devices()?;
        if self.json {
            return console::print_json(&devices.iter().map(as_json).collect::<Vec<_>>());
        }
        console::print(format!("{:<7}{:>12}{:>12}{:>12}  Description\n", "Device", "Total", "Used", "Free"))?;
        for info @ DeviceInfo { device, description, memory, .. } in &devices {
            let [total, used, free] = [memory.total, memory.used(), memory.free].map(Bytes);
            console::print(format!("{device:<7}{total:>12}{used:>12}{free:>12}  {description} ({})\n", mode(info)))?;
        }
        Ok(())
    }
}

fn mode(info: &DeviceInfo) -> String {
    if info.device == Device::Cpu {
        return format!("using: {}", host::cpu_features().join(" "));
    }
    let paging = if info.virtual_memory { "virtual memory" } else { "no virtual memory: buffers move whole" };
    format!("{paging}{}", if info.unified { ", shared with RAM" } else { "" })
}

fn as_json(info: &DeviceInfo) -> serde_json::Value {
    json!({
        "name": info.device.to_string(),
        "description": info.description,
        "total_bytes": info.memory.total,
        "used_bytes": info.memory.used(),
        "free_bytes": info.memory.free,
        "unified": info.unified,
        "virtual_memory": info.virtual_memory,
        "cpu_features": (info.device == Device::Cpu).then(host::cpu_features),
    })
}
