//! The HTTP routes. Each answers from the state in memory, and none asks a broker.

mod api;
mod burrow;
mod chart;
mod metrics;
mod page;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use axum::routing::get;

use super::state::Monitor;

/// The page has no script and no outside asset, and browsers are told to hold it to that.
const POLICY: &str = "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'";

pub(super) fn routes(monitor: Arc<Monitor>) -> Router {
    Router::new()
        .route("/", get(page::page))
        .route("/page.css", get(([(header::CONTENT_TYPE, "text/css")], include_str!("page.css"))))
        .route("/metrics", get(metrics::metrics))
        .route("/api/clusters", get(api::clusters))
        .route("/api/clusters/{cluster}/groups/{group}", get(api::group))
        .route("/burrow/admin", get("GOOD"))
        .route("/burrow/admin/ready", get(ready))
        .route("/v3/kafka", get(burrow::answer))
        .route("/v3/kafka/", get(burrow::answer))
        .route("/v3/kafka/{*rest}", get(burrow::answer))
        .fallback(burrow::no_route)
        .layer(axum::middleware::map_response(harden))
        .with_state(monitor)
}

/// Ready once every cluster has been tried, and one of them has been read.
async fn ready(State(monitor): State<Arc<Monitor>>) -> (StatusCode, &'static str) {
    let states = Vec::from_iter(monitor.clusters.iter().map(|cluster| {
        let state = cluster.state.read();
        (state.polled.is_some(), state.error.is_some())
    }));
    match states.iter().all(|(read, failed)| *read || *failed) && states.iter().any(|it| it.0) {
        true => (StatusCode::OK, "READY"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "STARTING"),
    }
}

async fn harden(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
