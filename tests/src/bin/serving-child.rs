//! `serving-child DIR ADDRESS` is a broker with the default settings, until it is killed.

use std::net::TcpListener;
use std::{env, thread};

use anyhow::{Result, bail};
use ferrylog::Store;
use ferrylog_net::{HttpOptions, Service};

fn main() -> Result<()> {
    let [_, directory, address] = &Vec::from_iter(env::args())[..] else {
        bail!("usage: serving-child DIR ADDRESS");
    };
    let service = Service::new(&Store::open(directory)?);
    let _listener = service.listen(TcpListener::bind(address)?, &HttpOptions::new())?;
    loop {
        thread::park();
    }
}
