//! `ggml-turns serve`: OpenAI's API and Wyoming, for any number of models.

mod config;
mod offers;

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use ggml_models::ModelSource;
use ggml_safe::catalog::Catalog;
use ggml_server::{Monitor, Server, Settings};
use tokio::signal::unix::{SignalKind, signal};

use crate::setup::{BudgetArguments, IdleArguments};
use crate::{console, text};
use config::Config;

const KEY_VARIABLE: &str = "GGML_TURNS_API_KEY";

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ggml-turns serve --models ~/models
  ggml-turns serve --wyoming 10300 hf:Qwen/Qwen3-8B-GGUF:Q4_K_M hf:openai/whisper-small
  ggml-turns serve --listen 0.0.0.0:11500 --api-key-file key.txt --config models.toml")]
pub struct Serve {
    /// Files, folders or hf:owner/repo [default: those of --models and --config, or else all that were pulled]
    #[arg(value_name = "MODEL")]
    named: Vec<ModelSource>,
    /// Offer the models in this folder and those below it, named after their files
    #[arg(long, value_name = "FOLDER")]
    models: Vec<PathBuf>,
    /// A TOML file with aliases and settings for each model
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where to serve OpenAI's API: host:port, or a port on loopback. Any other address than loopback needs an API key
    #[arg(long, value_name = "ADDRESS", default_value_t = ggml_server::DEFAULT_ADDRESS, value_parser = parse_address)]
    listen: SocketAddr,
    /// Also serve speech to text over Wyoming, which has no keys: host:port, or a port on loopback
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    wyoming: Option<SocketAddr>,
    #[command(flatten)]
    key: KeyArguments,
    /// Let the web pages of this origin call the server, such as https://chat.example.org
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    #[command(flatten)]
    budget: BudgetArguments,
    #[command(flatten)]
    idle: IdleArguments,
}

/// The key itself is no option, since every user of a machine can read a command line.
#[derive(clap::Args)]
pub struct KeyArguments {
    /// A file that holds the API key [default: the variable GGML_TURNS_API_KEY]
    #[arg(long, value_name = "FILE")]
    api_key_file: Option<PathBuf>,
}

impl KeyArguments {
    pub fn read(&self) -> Result<Option<String>> {
        let from_variable =
            std::env::var_os(KEY_VARIABLE).filter(|key| !key.is_empty()).map(|key| key.to_string_lossy().into_owned());
        Ok(self
            .api_key_file
            .as_deref()
            .map(text::read_file)
            .transpose()?
            .or(from_variable)
            .map(|key| key.trim().to_owned()))
    }
}

/// Also takes the address as a URL, which is how clients and other Wyoming servers have it.
pub fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim();
    let text = text.strip_prefix("http://").or(text.strip_prefix("tcp://")).unwrap_or(text);
    let text = text.trim_end_matches('/').trim_end_matches("/v1");
    if let Ok(port) = text.trim_start_matches(':').parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let addresses = text.to_socket_addrs().into_iter().flatten();
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or("write a port, or a host and a port such as 0.0.0.0:11500")
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let mut settings = Settings::default();
        (settings.listen, settings.wyoming, settings.api_key) = (self.listen, self.wyoming, self.key.read()?);
        settings.origins.clone_from(&self.allow_origin);
        settings.check().map_err(|reason| match settings.api_key.is_none() && reason.contains("API key") {
            true => anyhow!("{reason}: set {KEY_VARIABLE} or --api-key-file"),
            false => anyhow!(reason),
        })?;
        let config = self.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
        let mut offers = offers::gather(&self.named, &self.models, config.sources()?)?;
        offers.iter_mut().for_each(|offer| offer.context.threads = self.budget.device.threads);
        settings.models = config.apply(&mut offers)?;

        let monitor = Monitor::default();
        let gpu =
            self.budget.open(|builder| builder.release_after(self.idle.keep_alive).on_switch(monitor.observer()))?;
        for offer in &offers {
            console::note(format!("offering the {} model {}", offer.kind(), offer.name()));
        }
        // Its threads only move bytes. Each request to a model has a thread of its own.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let served = runtime.block_on(serve(Catalog::new(&gpu, offers)?, monitor, settings));
        if served.is_err() {
            runtime.shutdown_background();
        }
        served
    }
}

async fn serve(catalog: Catalog, monitor: Monitor, settings: Settings) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut signalled = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let server = Server::bind(catalog, monitor, settings).await?;
    if let Some(address) = server.wyoming_address()? {
        let warning = if address.ip().is_loopback() { "" } else { ", for anyone who can reach it" };
        console::note(format!("Wyoming is at tcp://{address}{warning}"));
    }
    console::note(format!("OpenAI's API is at http://{}/v1", server.address()?));

    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let signals = async {
        signalled().await;
        console::note("finishing the requests that have begun; a second signal ends them");
        drop(stop);
        signalled().await;
    };
    let is_drained = tokio::select! {
        is_drained = server.run(async { stopped.await.unwrap_or_default() }) => is_drained,
        () = signals => false,
    };
    ensure!(is_drained, "the server stopped before all requests had finished");
    Ok(())
}
