//! The status server: a page, JSON, metrics and two probes. It changes nothing.

mod page;

use std::io;
use std::net::{IpAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use crate::model::redact;
use crate::plan::settings::Listen;
use crate::status::process::Process;
use crate::status::{Snapshot, history, metrics};
use crate::worker::Failure;

const USUAL_ADDRESS: &str = "127.0.0.1:9464";
const JSON: &str = "application/json";
/// The page runs its own script and no other, even if text from a record were ever taken for markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// The process, as the server sees it.
pub trait StatusSource: Send + Sync + 'static {
    /// May wait a few seconds for Kafka. Without `records`, counts and dead letters may be old or missing.
    fn snapshot(&self, records: bool) -> Snapshot;
    /// Never waits.
    fn process(&self) -> Process;
    /// Is called every [`history::STEP`].
    fn sample(&self);
    /// The points so far, as JSON.
    fn history(&self) -> String;
}

#[derive(Clone)]
struct Server {
    source: Arc<dyn StatusSource>,
    is_loopback: bool,
    /// Whether `/status` may hold text from records.
    shows_records: bool,
}

/// Serves on a thread of its own until the process ends. Beyond loopback, only `expose_records` lets record text out.
pub fn serve(listen: &Listen, expose_records: bool, source: Arc<dyn StatusSource>) -> Result<(), Failure> {
    let (address, bound) = match listen {
        Listen::Off => return Ok(()),
        Listen::At(address) => (&**address, TcpListener::bind(address)),
        Listen::Usual => {
            (USUAL_ADDRESS, TcpListener::bind(USUAL_ADDRESS).or_else(|_| TcpListener::bind("127.0.0.1:0")))
        }
    };
    let listener = bound.map_err(|error| {
        Failure::Usage(format!(
            "cannot listen on {address}: {error}\n  fix: give --listen another address, port 0 for any free one, or off"
        ))
    })?;
    start(listener, expose_records, source)
        .map_err(|error| Failure::Failed(format!("cannot start the status server: {error}")))
}

fn start(listener: TcpListener, expose_records: bool, source: Arc<dyn StatusSource>) -> io::Result<()> {
    let address = listener.local_addr()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(8).build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    let is_loopback = address.ip().to_canonical().is_loopback();
    let routes = routes(Server { source: source.clone(), is_loopback, shows_records: is_loopback || expose_records });
    runtime.spawn(async move {
        loop {
            source.sample();
            tokio::time::sleep(Duration::from_millis(history::STEP)).await;
        }
    });
    std::thread::Builder::new()
        .name("http".into())
        .spawn(move || runtime.block_on(async { axum::serve(listener, routes).await }))?;
    tracing::info!("the status page is at http://{address}/");
    Ok(())
}

fn routes(server: Server) -> Router {
    Router::new()
        .route("/", get(async || page::file("index.html")))
        .route("/page/history", get(async |State(server): State<Server>| typed(JSON, server.source.history())))
        .route("/page/{name}", get(async |Path(name): Path<String>| page::file(&name)))
        .route("/status", get(status))
        .route(
            "/metrics",
            get(async |State(server)| render(server, false, metrics::CONTENT_TYPE, metrics::render).await),
        )
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .fallback(async || not_found())
        .layer(axum::middleware::map_response(protect))
        .with_state(server)
}

fn typed(content_type: &'static str, body: impl IntoResponse) -> Response {
    ([(header::CONTENT_TYPE, content_type)], body).into_response()
}

fn not_found() -> Response {
    (StatusCode::NOT_FOUND, "not found; there are /, /status, /metrics, /healthz and /readyz\n").into_response()
}

async fn protect(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn render(server: Server, records: bool, content_type: &'static str, show: fn(&Snapshot) -> String) -> Response {
    let look = move || {
        let mut snapshot = server.source.snapshot(records);
        if !server.shows_records {
            remove_record_text(&mut snapshot);
        }
        show(&snapshot)
    };
    match tokio::task::spawn_blocking(look).await {
        Ok(text) => typed(content_type, text),
        Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, "a bug in semel; the log has more\n").into_response(),
    }
}

fn remove_record_text(snapshot: &mut Snapshot) {
    // An error goes whole, since it may quote the record in a receiver's or a database's own words.
    for letter in &mut snapshot.dead_letters {
        (letter.error, letter.value) = (None, None);
    }
    let answers = [&mut snapshot.safety, &mut snapshot.progress, &mut snapshot.output];
    let mut texts: Vec<_> =
        answers.into_iter().flat_map(|answer| &mut answer.findings).map(|finding| &mut finding.message).collect();
    if let Some(process) = &mut snapshot.process {
        texts.extend(&mut process.not_ready);
        texts.extend(process.workers.iter_mut().filter_map(|worker| Some(&mut worker.waiting.as_mut()?.why)));
    }
    for text in texts {
        *text = redact::values(text).into_owned();
    }
}

/// It holds parts of records. A site that points its own name at 127.0.0.1 must not get them through a browser here.
async fn status(State(server): State<Server>, headers: HeaderMap) -> Response {
    if server.is_loopback && !headers.get(header::HOST).is_none_or(|host| host.to_str().is_ok_and(is_local)) {
        return (StatusCode::FORBIDDEN, "on loopback, ask for /status at localhost or at an IP address\n")
            .into_response();
    }
    render(server, true, JSON, |snapshot| snapshot.json() + "\n").await
}

fn is_local(host: &str) -> bool {
    let name = host.strip_prefix('[').map_or_else(|| host.split(':').next(), |rest| rest.split(']').next());
    name.is_some_and(|name| name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok())
}

async fn ready(State(server): State<Server>) -> Response {
    match &server.source.process().not_ready[..] {
        [] => "ready\n".into_response(),
        reasons => {
            // Any site can have a browser ask for this, and a prober copies it into its own log.
            let reasons: String = reasons.iter().map(|reason| format!("{}\n", redact::values(reason))).collect();
            (StatusCode::SERVICE_UNAVAILABLE, format!("not ready\n{reasons}")).into_response()
        }
    }
}
