//! What the ways out of a cell cost a download from the host's loopback, and a new connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::client::Server;
use crate::measure::{compare, report, timed};
use crate::{bare, in_a_row, run};

const MEBIBYTES: usize = 1024;
const NAME: &str = "bench.localhost";
const CONNECTIONS: u32 = 200;

fn answer(mut stream: impl Read + Write, block: &[u8]) -> io::Result<()> {
    let mut lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
    let mebibytes = if lines.next().is_some_and(|it| it.contains("/big")) { MEBIBYTES } else { 0 };
    lines.find(String::is_empty);
    let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", mebibytes << 20);
    stream.write_all(head.as_bytes())?;
    (0..mebibytes).try_for_each(|_| stream.write_all(block)).and_then(|()| stream.flush())
}

/// Returns its port.
fn serve(answer: impl Fn(TcpStream, &[u8]) -> io::Result<()> + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    // As a packed download looks to the search for a credential.
    let block = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20));
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let _ = stream.set_nodelay(true).and_then(|()| answer(stream, &block));
        }
    });
    port
}

fn serve_tls(certificate_file: &Path) -> u16 {
    let made = rcgen::generate_simple_self_signed([NAME.into()]).unwrap();
    std::fs::write(certificate_file, made.cert.pem()).unwrap();
    let config =
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![made.cert.into()], made.signing_key.into());
    let config = Arc::new(config.unwrap());
    serve(move |stream, block| {
        answer(StreamOwned::new(ServerConnection::new(Arc::clone(&config)).unwrap(), stream), block)
    })
}

pub fn run_all(dir: &Path) {
    let certificate = dir.join("certificate.pem");
    let (port, tls_port) = (serve(answer), serve_tls(&certificate));
    let tls = json!({"onlyWhereNeeded": true, "extraCaCertPaths": [certificate]});
    let network = json!({"allowedDomains": ["127.0.0.1", NAME], "tlsTerminate": tls});
    let allowing = json!({"settings": {"sandbox": {"network": network}}});
    let mut masking = allowing.clone();
    masking["env"] = json!({"TOKEN": "made-up-token-of-the-usual-length-012345"});
    masking["credentials"] = json!({"TOKEN": [NAME]});

    let mut server = Server::start();
    let mut both = |options: &Value, rounds, script: &str| {
        let cell = server.open_with(dir, options.clone());
        // curl reads all of its roots for each connection, so it gets only the one that it needs.
        let script = format!("sed /END/q ${{SSL_CERT_FILE-/dev/null}} >root.pem; {script}");
        let in_cell = || timed(|| server.call(&cell, "Bash", json!({"command": script})));
        let outside =
            format!("cd {}; SSL_CERT_FILE=certificate.pem TOKEN=x; {script}", dir.display());
        compare(rounds, in_cell, || run("/bin/bash", &["-c", &outside]))
    };
    let curl = "curl -sf -o /dev/null";
    // curl would not look this name up. Outside there may be nobody to ask.
    let address = format!("$( (getent hosts {NAME} || echo 127.0.0.1) | cut -d' ' -f1)");
    let secure =
        format!("--cacert root.pem -H \"Authorization: $TOKEN\" https://{NAME}:{tls_port}");
    for (name, options, arguments, target) in [
        ("CONNECT", &allowing, format!("--proxytunnel http://127.0.0.1:{port}"), Some(2.0)),
        ("plain HTTP", &allowing, format!("http://127.0.0.1:{port}"), Some(2.0)),
        ("a host port", &json!({"host_ports": [port]}), format!("http://127.0.0.1:{port}"), None),
        ("name, plain TCP", &allowing, format!("--noproxy '*' http://{address}:{port}"), Some(1.5)),
        ("ended TLS", &masking, secure.clone(), Some(2.5)),
    ] {
        let times = both(options, 9, &format!("{curl} {arguments}/big"));
        report(&format!("1 GiB by {name} / direct"), times, target);
    }

    let many = |once: &str| format!("a={address}; for _ in {{1..{CONNECTIONS}}}; do {once}; done");
    let exchange =
        format!("exec 3<>/dev/tcp/$a/{port}; printf 'GET / HTTP/1.0\\n\\n' >&3; read -N1 <&3");
    for (name, options, script) in [
        ("plain TCP", &allowing, many(&exchange)),
        ("ended TLS", &masking, format!("{curl} -H Connection:close {secure}/[1-{CONNECTIONS}]")),
    ] {
        let [inside, outside] = both(options, 9, &script);
        let added: Duration = inside.saturating_sub(outside) / CONNECTIONS;
        report(
            &format!("Added to a connection, {name} / bare"),
            [added, in_a_row(&mut bare)],
            Some(1.0),
        );
    }
}
