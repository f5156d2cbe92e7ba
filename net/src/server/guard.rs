//! What every request must pass before it reaches a route.

use std::net::IpAddr;
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::{MatchedPath, Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;
use subtle::ConstantTimeEq;

use super::HttpOptions;
use super::body::{self, Intake};
use super::reply::{self, Refusal};
use crate::api::BROKER_HEADER;
use crate::{Code, Error, Result, Service, Token};

pub(super) struct Guard {
    service: Service,
    intake: Intake,
    options: HttpOptions,
    is_caller_trusted: bool,
}

pub(super) async fn admit(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Response {
    let (head, mut body) = request.into_parts();
    let route = head.extensions.get::<MatchedPath>().cloned();
    let core = &guard.service.0;
    let pool = body::pool_for(head.uri.path(), &body, &core.memory);
    let read = async {
        guard.check(&head, !body.is_end_stream())?;
        guard.intake.read(&mut body, pool).await
    };
    let response = match read.await {
        Ok(bytes) => next.run(Request::from_parts(head, Body::from(bytes))).await,
        Err(refusal) => {
            body::discard(body);
            Refusal(refusal).into_response()
        }
    };
    core.metrics.count_request(route, response.status());
    reply::finish(response, &pool.held).await
}

impl Guard {
    pub fn new(service: Service, options: HttpOptions, is_caller_trusted: bool) -> Self {
        Self { service, intake: Intake::new(&options), options, is_caller_trusted }
    }

    fn check(&self, head: &Parts, has_body: bool) -> Result<()> {
        let header = |name: &str| head.headers.get(name).map(|value| value.to_str().unwrap_or("?"));
        let host = header(HOST.as_str()).or(head.uri.authority().map(Authority::as_str));
        // A page's own name can be made to resolve to this machine, and is then the same origin.
        if !self.options.allows_any_caller() && !host.is_none_or(is_loopback) {
            let refusal = "with no token set, the host must be localhost or a loopback address";
            return Err(Error::new(Code::Forbidden, refusal));
        }
        let is_foreign = |origin: &str| origin.split_once("://").map(|(_, rest)| rest) != host;
        if header(ORIGIN.as_str()).is_some_and(|origin| host.is_none() || is_foreign(origin))
            || header("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"))
        {
            return Err(Error::new(Code::Forbidden, "a page of another origin may not call"));
        }
        let is_public = matches!(head.uri.path(), "/health" | "/metrics") && !has_body;
        if !(self.options.allows_any_caller() || self.is_caller_trusted || is_public) {
            let refusal = "with no token set, only a caller who is known to be the store's user or \
                root gets in; give the broker a token to let others in";
            return Err(Error::new(Code::Forbidden, refusal));
        }
        if let Some(token) = &self.options.token
            && (head.uri.path() != "/health" || has_body)
            && !header(AUTHORIZATION.as_str()).is_some_and(|given| bears(given, token))
        {
            let refusal = "the token is missing or wrong; send `Authorization: Bearer TOKEN`";
            return Err(Error::new(Code::Unauthorized, refusal));
        }
        // It has the address of one that has died or moved, whose keys must not land here.
        if header(BROKER_HEADER).is_some_and(|name| self.service.0.name.as_deref() != Some(name)) {
            return Err(Error::new(Code::Closed, "another broker has this address now"));
        }
        // Passing over it could turn `?dry_run=true` into a purge, now or for a newer client.
        if head.uri.query().is_some_and(|query| !query.is_empty()) && !takes_query(head) {
            return Err(Error::new(Code::Invalid, "this request takes no query; use its body"));
        }
        // The parser would replace such bytes, and so change a key.
        if percent_decode_str(head.uri.query().unwrap_or("")).decode_utf8().is_err() {
            return Err(Error::new(Code::Invalid, "the query is not UTF-8"));
        }
        Ok(())
    }
}

/// Those that do take one refuse a parameter that they do not know. Monitors may add any.
fn takes_query(head: &Parts) -> bool {
    let Some(route) = head.extensions.get::<MatchedPath>() else { return true };
    let ends = ["/messages", "/queues", "/dead", "/health", "/metrics", "/openapi.json"];
    ends.iter().any(|end| route.as_str().ends_with(end))
}

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost")
        || name.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
}

/// The time that it takes tells at most the token's length.
fn bears(header: &str, Token(token): &Token) -> bool {
    header.split_once(' ').is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer")
            && given.trim_ascii().as_bytes().ct_eq(token.as_bytes()).into()
    })
}
