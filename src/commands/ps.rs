//! `ggml-turns ps`: asks a running server where its models are.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ggml_safe::Bytes;
use ggml_server::report::{ModelReport, Report, SwitchReport};

use super::serve::{KeyArguments, parse_address};
use crate::console;

#[derive(clap::Args)]
pub struct Ps {
    /// The server's address, or its port on this machine
    #[arg(long, value_name = "ADDRESS", default_value_t = ggml_server::DEFAULT_ADDRESS, value_parser = parse_address)]
    server: SocketAddr,
    #[command(flatten)]
    key: KeyArguments,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Ps {
    pub fn run(self) -> Result<()> {
        let report = self.ask().with_context(|| format!("cannot ask the server at {}", self.server))?;
        if self.json {
            return console::print_json(&report);
        }
        let Report { device, awake, active_requests, models, switches, .. } = &report;
        let [held, budget, ram] = [report.held_bytes, report.budget_bytes, report.ram_bytes].map(Bytes);
        let state = match awake {
            _ if device == "cpu" => "The models run on the CPU.".to_owned(),
            true => {
                format!("{device} holds {held} of a budget of {budget}. Copies and conversations take {ram} of RAM.")
            }
            false => format!("{device} has been given back. Copies and conversations take {ram} of RAM."),
        };
        console::print(format!("{state} Requests running or waiting: {active_requests}.\n\n"))?;
        console::print_table(
            2,
            ["MODEL", "KIND", "ON GPU", "IN RAM", "ON DISK", "LAST USED"],
            models.iter().map(model_row),
        )?;
        if !switches.is_empty() {
            console::print("\n")?;
            console::print_table(
                1,
                ["SWITCH TO", "COPIED IN", "COPIED OUT", "WAITED", "WHEN"],
                switches.iter().map(switch_row),
            )?;
        }
        Ok(())
    }

    fn ask(&self) -> Result<Report> {
        // A proxy would see the key.
        let client = reqwest::blocking::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(Duration::from_secs(10))
            .build()?;
        let request = client.get(format!("http://{}/status", self.server));
        let request = self.key.read()?.into_iter().fold(request, |request, key| request.bearer_auth(key));
        let response = request.send().map_err(|error| anyhow!("{}", anyhow!(error).root_cause()))?;
        ensure!(response.status() != 401, "it needs its API key: set GGML_TURNS_API_KEY or --api-key-file");
        response.error_for_status().and_then(|response| response.json()).context("it is not a ggml-turns server")
    }
}

fn model_row(model: &ModelReport) -> [String; 6] {
    let used = model.idle_seconds.map_or("never".to_owned(), ago);
    [model.name.clone(), model.kind.clone(), size(model.gpu_bytes), size(model.ram_bytes), size(model.disk_bytes), used]
}

fn switch_row(switch: &SwitchReport) -> [String; 5] {
    [
        switch.to.clone(),
        size(switch.bytes_in),
        size(switch.bytes_out),
        format!("{:.0} ms", switch.ms),
        ago(switch.seconds_ago),
    ]
}

fn size(bytes: u64) -> String {
    if bytes == 0 { "-".to_owned() } else { Bytes(bytes).to_string() }
}

fn ago(seconds: f64) -> String {
    format!("{} ago", humantime::format_duration(Duration::from_secs(seconds as u64)))
}
