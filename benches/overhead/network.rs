//! What the proxy and a forwarded port cost a download from the host's loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;

use serde_json::json;

use crate::client::Server;
use crate::measure::{compare, report, timed};

const MEBIBYTES: usize = 1024;

fn answer(mut stream: &TcpStream) -> std::io::Result<()> {
    BufReader::new(stream).lines().map_while(Result::ok).find(String::is_empty);
    write!(
        stream,
        "HTTP/1.1 200 OK\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
        MEBIBYTES << 20
    )?;
    let block = vec![b'x'; 1 << 20];
    (0..MEBIBYTES).try_for_each(|_| stream.write_all(&block))
}

pub fn run(dir: &Path) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || listener.incoming().try_for_each(|stream| answer(&stream?)));
    let by_proxy = json!({"settings": {"sandbox": {"network": {"allowedDomains": ["127.0.0.1"]}}}});
    let mut server = Server::start();
    for (name, options, flag, target) in [
        ("1 GiB by CONNECT / direct", by_proxy.clone(), "--proxytunnel", Some(2.0)),
        ("1 GiB by plain HTTP / direct", by_proxy, "", Some(2.0)),
        ("1 GiB by a host port / direct", json!({"host_ports": [port]}), "", None),
    ] {
        let cell = server.open_with(dir, options);
        let script = format!("curl -sf {flag} -o /dev/null http://127.0.0.1:{port}/");
        let in_cell = || timed(|| server.call(&cell, "Bash", json!({"command": script})));
        report(name, compare(9, in_cell, || crate::run("/bin/bash", &["-c", &script])), target);
    }
}
