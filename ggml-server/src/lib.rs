//! Serves a [`Catalog`] through OpenAI's API and Wyoming. It only translates: the library loads, batches and switches.
//!
//! ```no_run
//! use ggml_safe::catalog::{Catalog, Offer};
//! use ggml_server::{Monitor, Server, Settings};
//!
//! # async fn serve() -> Result<(), Box<dyn std::error::Error>> {
//! let monitor = Monitor::default();
//! let gpu = ggml_safe::Gpu::builder().on_switch(monitor.observer()).build()?;
//! let catalog = Catalog::new(&gpu, [Offer::new("small", "small.gguf")?])?;
//! let server = Server::bind(catalog, monitor, Settings::default()).await?;
//! server.run(std::future::pending()).await;
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]

mod access;
mod body;
mod connections;
mod error;
mod limits;
mod metrics;
mod monitor;
mod offered;
mod openai;
pub mod report;
mod routes;
mod settings;
mod work;
mod wyoming;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use ggml_safe::catalog::Catalog;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use limits::Limits;
pub use monitor::Monitor;
use offered::Offered;
pub use settings::{DEFAULT_ADDRESS, ModelSettings, Settings, Tuning};

/// A server that is listening, and answers once it is [run](Self::run).
#[derive(Debug)]
pub struct Server {
    http: TcpListener,
    wyoming: Option<TcpListener>,
    app: Arc<App>,
}

/// What all requests share.
#[derive(Debug)]
struct App {
    models: Offered,
    monitor: Monitor,
    settings: Settings,
    /// One permit for each request that is running or waiting, and for each byte of their bodies.
    requests: Arc<Semaphore>,
    body_bytes: Arc<Semaphore>,
    utterances: Arc<Semaphore>,
    draining: CancellationToken,
    tasks: TaskTracker,
}

impl Server {
    /// Checks the settings and opens the ports. An address other than loopback needs an API key.
    pub async fn bind(catalog: Catalog, monitor: Monitor, settings: Settings) -> io::Result<Self> {
        let refuse = |reason| io::Error::new(io::ErrorKind::InvalidInput, reason);
        settings.check().map_err(refuse)?;
        let listen = async |address| {
            let explain =
                |error: io::Error| io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"));
            TcpListener::bind(address).await.map_err(explain)
        };
        let models = Offered::new(catalog, &settings.models).map_err(refuse)?;
        let wyoming = match settings.wyoming {
            Some(_) if models.speech().next().is_none() => {
                return Err(refuse("Wyoming needs a speech model, and none is offered".to_owned()));
            }
            Some(address) => Some(listen(address).await?),
            None => None,
        };
        let Limits { requests, all_bodies, utterances, .. } = settings.limits;
        let (http, (draining, tasks)) = (listen(settings.listen).await?, Default::default());
        let [requests, body_bytes, utterances] =
            [requests, all_bodies, utterances].map(|count| Arc::new(Semaphore::new(count)));
        Ok(Self {
            http,
            wyoming,
            app: Arc::new(App { models, monitor, settings, requests, body_bytes, utterances, draining, tasks }),
        })
    }

    /// Where OpenAI's API is, with the port that the system chose if the settings gave 0.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.http.local_addr()
    }

    /// The same for Wyoming, if it is on.
    pub fn wyoming_address(&self) -> io::Result<Option<SocketAddr>> {
        self.wyoming.as_ref().map(TcpListener::local_addr).transpose()
    }

    /// Answers until `stop` ends. It then closes the ports, and returns once the requests that have begun are finished or
    /// [`Limits::drain`] has passed. The result says whether all were finished.
    pub async fn run(self, stop: impl Future<Output = ()>) -> bool {
        let Self { http, wyoming, app } = self;
        let wyoming = async {
            match wyoming {
                Some(listener) => connections::accept_wyoming(listener, &app).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = connections::accept_http(http, &app) => {}
            () = wyoming => {}
            () = stop => {}
        }
        app.draining.cancel();
        app.tasks.close();
        tokio::time::timeout(app.settings.limits.drain, app.tasks.wait()).await.is_ok()
    }
}
