//! Which users of the machine a broker with no token lets in.

use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use ferrylog::Store;
use ferrylog_net::{HttpOptions, Service};
use ferrylog_tests::loopback::Packet;

use crate::other_users::{SERVICE, as_user, store_of_the_service};

const STRANGER: u32 = 61_003;

fn ask_as(user: u32, address: SocketAddr, request: &str) -> TcpStream {
    let mut connection = None;
    as_user(user, || connection = Some(TcpStream::connect(address).unwrap()));
    let (mut connection, headers) = (connection.unwrap(), "authorization: Bearer sesame");
    write!(connection, "{request} HTTP/1.1\r\nhost: localhost\r\n{headers}\r\n\r\n").unwrap();
    connection
}

fn status(connection: TcpStream) -> String {
    Packet::read(&mut BufReader::new(connection)).unwrap().line[9..12].into()
}

#[test]
#[ignore = "needs root"]
fn only_the_stores_user_and_root_get_in_but_for_health_and_metrics() {
    let dir = store_of_the_service();
    let service = Service::new(&Store::open(dir.path()).unwrap());
    let addresses = ["127.0.0.1:0", "127.0.0.2:0", "[::1]:0", "[::ffff:127.0.0.1]:0"];
    // Some machines have no IPv6.
    for socket in addresses.into_iter().flat_map(TcpListener::bind) {
        let address = socket.local_addr().unwrap();
        let _listener = service.listen(socket, &HttpOptions::new()).unwrap();
        for (user, request, expected) in [
            (0, "GET /v1/stats", "200"),
            (SERVICE, "GET /v1/stats", "200"),
            (STRANGER, "GET /v1/stats", "403"),
            (STRANGER, "PUT /v1/topics/metrics", "403"),
            (STRANGER, "GET /health", "200"),
            (STRANGER, "GET /metrics", "200"),
        ] {
            assert_eq!(status(ask_as(user, address, request)), expected, "{address} {request}");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_stranger_that_has_closed_its_socket_is_not_taken_for_root() {
    let dir = store_of_the_service();
    let (store, socket) = (Store::open(dir.path()).unwrap(), TcpListener::bind("127.0.0.1:0"));
    let (service, socket) = (Service::new(&store), socket.unwrap());
    let address = socket.local_addr().unwrap();
    (0..50).for_each(|_| drop(ask_as(STRANGER, address, "PUT /v1/topics/theirs")));
    let _listener = service.listen(socket, &HttpOptions::new()).unwrap();
    assert_eq!(status(ask_as(0, address, "GET /health")), "200");
    service.shutdown(ferrylog_tests::PATIENCE).unwrap();
    assert!(store.topic("theirs").is_err());
}

#[test]
#[ignore = "needs root"]
fn with_a_token_any_user_who_has_it_gets_in() {
    let dir = store_of_the_service();
    let (service, socket) = (
        Service::new(&Store::open(dir.path()).unwrap()),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let (address, options) =
        (socket.local_addr().unwrap(), HttpOptions::new().token("sesame".parse().unwrap()));
    let _listener = service.listen(socket, &options).unwrap();
    assert_eq!(status(ask_as(STRANGER, address, "GET /v1/stats")), "200");
}
