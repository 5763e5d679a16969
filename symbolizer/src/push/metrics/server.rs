//! Serves `/metrics` for Prometheus, and `/healthz`.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::Metrics;
use crate::host::usage;

/// Clients that never finish cannot use up the descriptors that profiling needs.
const MAX_CLIENTS: usize = 64;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) struct Server {
    pub address: SocketAddr,
}

impl Server {
    /// It serves until the program ends.
    pub(crate) fn start(address: SocketAddr, metrics: Arc<Metrics>) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let listener = runtime.block_on(TcpListener::bind(address))?;
        let address = listener.local_addr()?;
        let thread = std::thread::Builder::new().name("jitsym-metrics".into());
        thread.spawn(move || runtime.block_on(serve(listener, metrics)))?;
        Ok(Self { address })
    }
}

async fn serve(listener: TcpListener, metrics: Arc<Metrics>) {
    let room = Arc::new(Semaphore::new(MAX_CLIENTS));
    while let Ok(permit) = Arc::clone(&room).acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let metrics = Arc::clone(&metrics);
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(request.uri().path(), &metrics)))
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            let _ = tokio::time::timeout(CLIENT_TIMEOUT, connection).await;
            drop(permit);
        });
    }
}

fn answer(path: &str, metrics: &Metrics) -> Response<String> {
    let plain = |status, text: &str| (status, "text/plain", format!("{text}\n"));
    let (status, kind, body) = match path {
        "/metrics" => {
            let mut text = String::new();
            let _ = encode_registry(&mut text, &metrics.registry());
            let _ = encode(&mut text, &own_usage());
            (StatusCode::OK, OPEN_METRICS, text)
        }
        "/healthz" if metrics.is_healthy() => plain(StatusCode::OK, "ok"),
        "/healthz" => plain(StatusCode::SERVICE_UNAVAILABLE, "not sampling"),
        _ => plain(StatusCode::NOT_FOUND, "there are /metrics and /healthz"),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let kind = header::HeaderValue::from_static(kind);
    response.headers_mut().insert(header::CONTENT_TYPE, kind);
    response
}

/// Under the names that all of Prometheus's clients use.
fn own_usage() -> Registry {
    let (cpu, resident) = (usage::cpu_time(), usage::resident_bytes());
    let descriptors = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as i64;
    let mut registry = Registry::with_prefix("process");
    registry.register(
        "cpu_seconds",
        "The agent's CPU time",
        ConstCounter::new(cpu.as_secs_f64()),
    );
    registry.register(
        "resident_memory_bytes",
        "Its memory",
        ConstGauge::new(resident.unwrap_or(0).cast_signed()),
    );
    registry.register(
        "open_fds",
        "Its open descriptors",
        ConstGauge::new(descriptors),
    );
    registry
}
