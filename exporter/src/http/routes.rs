//! Answers a request by its path.

use hyper::header::{ALLOW, CONTENT_ENCODING, CONTENT_SECURITY_POLICY, VARY};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use linkpulse_core::{Collector, Liveness, RecentEvents};

use super::ConditionHealth;
use super::response::{self, Response, set_header};
use super::scrape::{Encoding, ScrapeCache};

pub const STATUS_PATH: &str = "/api/v1/status";

const HTML: &str = "text/html; charset=utf-8";
const JSON: &str = "application/json";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";
/// The page's content security policy: it may load and run nothing but its own style.
const PAGE_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

pub struct Routes {
    node: String,
    collector: Collector,
    liveness: Liveness,
    events: RecentEvents,
    condition: Option<ConditionHealth>,
    scrapes: ScrapeCache,
}

impl Routes {
    pub fn new(
        node: String,
        collector: Collector,
        liveness: Liveness,
        events: RecentEvents,
        condition: Option<ConditionHealth>,
    ) -> Self {
        Self {
            node,
            collector,
            liveness,
            events,
            condition,
            scrapes: ScrapeCache::default(),
        }
    }

    pub fn answer(&self, request: &Parts) -> Response {
        if !matches!(request.method, Method::GET | Method::HEAD) {
            return method_not_allowed();
        }
        match request.uri.path() {
            "/" => page(crate::page::render(
                &self.node,
                &self.collector.snapshot(),
                &self.events.get(),
            )),
            "/runbooks" => page(crate::page::runbooks()),
            "/metrics" => self.metrics(Encoding::accepted_by(&request.headers)),
            STATUS_PATH => self.status(),
            // Neither depends on a device: a sick node is exactly when the exporter must stay up and be scraped.
            "/-/healthy" => health(self.liveness.is_alive()),
            "/-/ready" => response::text(StatusCode::OK, "Ready.\n"),
            _ => response::text(StatusCode::NOT_FOUND, "Not found.\n"),
        }
    }

    fn metrics(&self, encoding: Encoding) -> Response {
        let own_metrics = self.condition.as_ref().map(ConditionHealth::text);
        let body = self
            .scrapes
            .body(&self.collector, own_metrics.unwrap_or_default(), encoding);
        let mut response = response::new(StatusCode::OK, METRICS, body);
        set_header(&mut response, VARY, "Accept-Encoding");
        if encoding == Encoding::Gzip {
            set_header(&mut response, CONTENT_ENCODING, "gzip");
        }
        response
    }

    fn status(&self) -> Response {
        match serde_json::to_string(&*self.collector.snapshot()) {
            Ok(json) => response::new(StatusCode::OK, JSON, json),
            Err(error) => response::text(StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
        }
    }
}

fn page(html: String) -> Response {
    let mut response = response::new(StatusCode::OK, HTML, html);
    set_header(&mut response, CONTENT_SECURITY_POLICY, PAGE_POLICY);
    response
}

/// A failure has the supervisor restart the exporter.
fn health(is_alive: bool) -> Response {
    if is_alive {
        response::text(StatusCode::OK, "Healthy.\n")
    } else {
        response::text(
            StatusCode::SERVICE_UNAVAILABLE,
            "The scheduler has stopped.\n",
        )
    }
}

fn method_not_allowed() -> Response {
    let mut response = response::text(
        StatusCode::METHOD_NOT_ALLOWED,
        "This interface is read-only.\n",
    );
    set_header(&mut response, ALLOW, "GET, HEAD");
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_health_check_fails_once_the_scheduler_is_dead() {
        assert_eq!(health(true).status(), StatusCode::OK);
        assert_eq!(health(false).status(), StatusCode::SERVICE_UNAVAILABLE);
    }
}
