//! Async handlers that use a real HTTP client, on the same thread as the server that they call.

use std::net::SocketAddr;

use ferrylog::{Delivery, Dispatcher, Failure};
use ferrylog_tests::{Fixture, GROUP, Inbox};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::{SECOND, Traced, on_tokio, subscription, with_clock};

/// A server on the loopback interface, and a client for it.
#[derive(Clone)]
struct Endpoint(SocketAddr, Client<HttpConnector, String>);

impl Endpoint {
    /// Also returns what the server sees: each request's path, and `closed` when a client gives up.
    async fn start() -> (Self, UnboundedReceiver<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, (noted, seen)) = (listener.local_addr().unwrap(), unbounded_channel());
        tokio::spawn(async move {
            loop {
                tokio::spawn(serve(listener.accept().await.unwrap().0, noted.clone()));
            }
        });
        (Self(address, Client::builder(TokioExecutor::new()).build_http()), seen)
    }

    /// Asks for `/body/attempt`.
    async fn call(self, delivery: Delivery) -> Result<(), Failure> {
        let (Self(address, client), body) = (self, str::from_utf8(delivery.body())?);
        let url = format!("http://{address}/{body}/{}", delivery.attempt());
        let status = client.get(url.parse()?).await?.status();
        if status.is_success() { Ok(()) } else { Err(status.into()) }
    }
}

async fn serve(mut stream: TcpStream, seen: UnboundedSender<String>) {
    let mut lines = BufReader::new(&mut stream).lines();
    let request = lines.next_line().await.unwrap().unwrap();
    while !lines.next_line().await.unwrap().unwrap().is_empty() {}
    let path = request.split(' ').nth(1).unwrap();
    seen.send(path.into()).unwrap();
    let status = match path {
        "/hangs/1" => {
            assert_eq!(lines.next_line().await.unwrap(), None);
            return seen.send("closed".into()).unwrap();
        }
        "/busy/1" => "503 Service Unavailable",
        _ => "204 No Content",
    };
    let response = format!("HTTP/1.1 {status}\r\nconnection: close\r\n\r\n");
    stream.write_all(response.as_bytes()).await.unwrap();
}

fn so_far(seen: &mut UnboundedReceiver<String>) -> Vec<String> {
    std::iter::from_fn(|| seen.try_recv().ok()).collect()
}

#[test]
fn requests_are_made_in_order_and_a_refused_one_again() {
    on_tokio(async {
        let (fixture, (endpoint, mut seen)) = (Fixture::default(), Endpoint::start().await);
        fixture.send(["k:first", "k:busy", "k:last"]);
        let dispatcher = Dispatcher::new(&fixture.store);
        let handler = move |delivery| endpoint.clone().call(delivery);
        let (handle, calls) = dispatcher.subscribe_async(subscription(), handler).unwrap();
        tokio::spawn(calls);

        dispatcher.wait_drained_async().await.unwrap();
        assert_eq!(so_far(&mut seen), ["/first/1", "/busy/1", "/busy/2", "/last/1"]);
        assert_eq!(handle.stats().unwrap().recent_failures[0].reason, "503 Service Unavailable");
        assert_eq!(fixture.stats(GROUP).pending, 0);
    });
}

#[test]
fn a_timeout_closes_the_connection_before_the_next_call_of_its_key() {
    on_tokio(async {
        let ((fixture, clock), (endpoint, mut seen)) = (with_clock(), Endpoint::start().await);
        fixture.send(["k:hangs"]);
        let (dispatcher, events) = (Dispatcher::new(&fixture.store), Inbox::default());
        let noted = events.clone();
        let handler = move |delivery| {
            let (traced, call) = (Traced::new(&delivery, &noted), endpoint.clone().call(delivery));
            async move {
                let _traced = traced;
                call.await
            }
        };
        let subscription = subscription().timeout(SECOND);
        tokio::spawn(dispatcher.subscribe_async(subscription, handler).unwrap().1);
        assert_eq!(seen.recv().await.unwrap(), "/hangs/1");

        clock.advance(SECOND);
        dispatcher.wait_drained_async().await.unwrap();
        assert_eq!(so_far(&mut seen), ["closed", "/hangs/2"]);
        assert_eq!(
            events.drain(),
            ["start hangs#1", "drop hangs#1", "start hangs#2", "drop hangs#2"]
        );
    });
}
