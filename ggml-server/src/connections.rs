//! Accepts connections, and closes those that are too many or too slow.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutStream;

use crate::error::ApiError;
use crate::{App, routes, wyoming};

/// Accepting fails at once for as long as the process has no descriptor left.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);
/// For how long what a client still sends is read and dropped. Closing at once would reset the connection, and the
/// client could lose the error that refused its body.
const LINGER: Duration = Duration::from_secs(2);

pub type Stream = Pin<Box<TimeoutStream<TcpStream>>>;

pub async fn accept_http(listener: TcpListener, app: &Arc<App>) {
    let (router, body) = (routes::router(app), ApiError::busy("connections").body().to_string());
    let refusal = format!(
        "HTTP/1.1 429 Too Many Requests\r\ncontent-type: application/json\r\nretry-after: 1\r\nconnection: close\r\n\
         content-length: {}\r\n\r\n{body}",
        body.len()
    );
    accept(listener, app, refusal.as_bytes(), |mut stream| {
        let (service, app) = (TowerToHyperService::new(router.clone()), Arc::clone(app));
        async move {
            {
                let mut http = http1::Builder::new();
                http.timer(TokioTimer::new()).header_read_timeout(app.settings.limits.patience).max_buf_size(64 << 10);
                let mut connection = pin!(http.serve_connection(TokioIo::new(&mut stream), service));
                // A connection's failure is its client's.
                if app.draining.run_until_cancelled(connection.as_mut()).await.is_none() {
                    connection.as_mut().graceful_shutdown();
                    connection.await.ok();
                }
            }
            linger(stream, &app).await;
        }
    })
    .await;
}

pub async fn accept_wyoming(listener: TcpListener, app: &Arc<App>) {
    accept(listener, app, &wyoming::error_event(&ApiError::busy("connections")), |mut stream| {
        let app = Arc::clone(app);
        async move {
            wyoming::converse(&app, &mut stream).await;
            linger(stream, &app).await;
        }
    })
    .await;
}

async fn linger(mut stream: Stream, app: &App) {
    let rest = async { stream.shutdown().await.and(tokio::io::copy(&mut stream, &mut tokio::io::sink()).await) };
    app.draining.run_until_cancelled(timeout(LINGER, rest)).await;
}

async fn accept<F>(listener: TcpListener, app: &App, refusal: &[u8], serve: impl Fn(Stream) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let places = Arc::new(Semaphore::new(app.settings.limits.connections));
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            sleep(PAUSE_AFTER_FAILURE).await;
            continue;
        };
        let Ok(place) = Arc::clone(&places).try_acquire_owned() else {
            // A new connection's buffer has room for it.
            stream.write_all(refusal).await.ok();
            continue;
        };
        // Each token goes out at once.
        stream.set_nodelay(true).ok();
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(app.settings.limits.patience));
        let served = serve(Box::pin(stream));
        app.tasks.spawn(async {
            served.await;
            drop(place);
        });
    }
}
