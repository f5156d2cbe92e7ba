//! The broker inside a program's own server, and behind TLS.

use std::net::TcpListener;

use axum::Router;
use ferrylog::Message;
use ferrylog_net::api::SendBatch;
use ferrylog_net::{Access, Client, ClientOptions, Code, HttpOptions, Identity, Service, Tls};
use ferrylog_tests::loopback::Port;
use ferrylog_tests::{Fixture, GROUP, TOPIC};

use crate::{client, labels, receive};

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_router_nests_in_another_and_keeps_its_guards() {
    let (fixture, token) = (Fixture::default(), || "sesame".parse().unwrap());
    let queue = Service::new(&fixture.store).router(&HttpOptions::new().token(token()));
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/queue/", socket.local_addr().unwrap());
    tokio::spawn(axum::serve(socket, Router::new().nest_service("/queue", queue)).into_future());

    client(&url).health().unwrap();
    assert_eq!(client(&url).stats().unwrap_err().code(), Code::Unauthorized);
    let client = Client::with_options(&url, ClientOptions::new().token(token())).unwrap();
    client.send(TOPIC, &SendBatch::new(vec![Message::new("m")])).unwrap();
    assert_eq!(labels(&client.receive(TOPIC, GROUP, &receive()).unwrap().messages), ["m#1"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_router_with_no_token_lets_nobody_in_unless_it_is_guarded_elsewhere() {
    let fixture = Fixture::default();
    let (service, unguarded) = (Service::new(&fixture.store), HttpOptions::new());
    let app = Router::new()
        .nest_service("/guarded", service.router(&unguarded.clone().guarded_elsewhere()))
        .nest_service("/unguarded", service.router(&unguarded));
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    tokio::spawn(axum::serve(socket, app).into_future());

    client(&format!("{url}/guarded")).stats().unwrap();
    let stranger = client(&format!("{url}/unguarded"));
    stranger.health().unwrap();
    assert_eq!(stranger.stats().unwrap_err().code(), Code::Forbidden);
}

#[test]
fn a_certificate_must_be_trusted() {
    let (fixture, port) = (Fixture::default(), Port::reserve());
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (chain, key) = (made.cert.pem(), made.signing_key.serialize_pem());
    let options = HttpOptions::new().tls(Identity::from_pem(chain.as_ref(), key.as_ref()).unwrap());
    let socket = TcpListener::bind(port.address).unwrap();
    let _listener = Service::new(&fixture.store).listen(socket, &options).unwrap();

    let health = |options: ClientOptions| {
        let url = format!("https://{}", port.address);
        Client::with_options(&url, options).unwrap().health().map_err(|error| error.code())
    };
    assert_eq!(health(ClientOptions::new().tls(Tls::new().trust(chain))), Ok(()));
    assert_eq!(health(ClientOptions::new()), Err(Code::Unreachable));
}
