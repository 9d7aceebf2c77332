//! The proxy passes on the requests and replies that a direct connection would carry.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::network::allowing;
use crate::support::*;

/// Sends `head` to the cell's proxy, and returns the result, whose output is the reply's head.
fn send(cell: &Cell, head: &str) -> Value {
    let script = format!(
        "exec 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}; printf '{head}\\r\\n\\r\\n' >&3
         while IFS= read -r line <&3 && [[ $line != $'\\r' ]]; do echo \"$line\"; done"
    );
    cell.bash(&script).ok().clone()
}

in_both_isolations!(
    fn a_password_in_the_url_and_many_headers_get_through(world: &World, host: Host) {
        let cell = host.cell(world, allowing(&["localhost"]));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let many = |name| (0..1000).map(|n| format!("\r\n{name}{n}: v")).collect::<String>();
        let reply = format!("HTTP/1.1 204 No Content{}\r\nOld : a\r\n b\r\n\r\n", many("Reply"));
        let site = std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            stream.write_all(reply.as_bytes()).unwrap();
            head
        });
        let request = format!("GET http://u:p@localhost:{port}/a HTTP/1.1{}", many("Asked"));
        let result = send(&cell, &request);
        let answer = result["data"]["stdout"].as_str().unwrap();
        assert!(answer.starts_with("HTTP/1.1 204") && answer.contains("Old: a b"), "{answer}");
        assert_eq!(answer.matches("Reply").count(), 1000);
        let head = site.join().unwrap();
        assert_eq!((head[0].as_str(), head.len()), ("GET /a HTTP/1.1", 1002));
        assert!(head.contains(&format!("Host: localhost:{port}")));
    }

    fn what_comes_before_an_at_sign_is_never_the_destination(world: &World, host: Host) {
        let cell = host.cell(world, allowing(&["localhost"]));
        for url in ["u:p@site.invalid", "localhost:81@site.invalid", "a@b@site.invalid:"] {
            let result = send(&cell, &format!("GET http://{url}/ HTTP/1.1"));
            assert_eq!(result["denials"][0]["target"], "site.invalid:80", "{result}");
        }
        for request in ["GET http://u:p@site.invalid:99999/", "CONNECT u:80@site.invalid"] {
            assert_has(send(&cell, &format!("{request} HTTP/1.1")).to_string(), "400 Bad Request");
        }
    }
);
