//! The proxy, against servers on loopback.

use crate::support::*;

pub fn allowing(domains: &[&str]) -> Value {
    json!({"settings": {"sandbox": {"network": {"allowedDomains": domains}}}})
}

/// Goes through the proxy even for the names that a cell keeps to itself.
fn curl(url: &str) -> String {
    format!("curl -sS --fail-with-body --noproxy '' {url}")
}

/// A server behind the site as its upstream proxy, which knows the site's certificate.
pub fn server_behind(world: &World, site: &Site, path: &[&std::path::Path]) -> Server {
    let mut command = world.toolcell(&["serve"]);
    let proxy = format!("http://user:made-up@127.0.0.1:{}", site.port);
    command.env("http_proxy", &proxy).env("HTTPS_PROXY", &proxy).env("NO_PROXY", "localhost");
    for name in [
        "SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "NODE_EXTRA_CA_CERTS",
        "NPM_CONFIG_CAFILE", "CARGO_HTTP_CAINFO",
    ] {
        command.env(name, &site.authority);
    }
    let dirs: String = path.iter().map(|dir| format!("{}:", dir.display())).collect();
    command.env("PATH", format!("{dirs}/usr/local/bin:/usr/bin:/bin"));
    Server::start(command, &world.work)
}

as_both!(
    #[needs(Curl, Namespaces, OpenSsl)]
    fn no_host_is_reached_until_it_is_allowed(world: &World) {
        let site = Site::start(world);
        let (plain, tunnel) = (
            curl(&site.url("/hello")),
            curl(&format!("-k https://localhost:{}/hello", site.tls_port)),
        );
        for writes in ["brokered", "direct"] {
            let cell = world.cell_with(json!({"writes": writes}));
            for (command, port) in [(&plain, site.port), (&tunnel, site.tls_port)] {
                let reply = cell.bash(&format!("{command}; true")).ok();
                let denial = &reply["denials"][0];
                assert_eq!(
                    (&denial["action"], &denial["target"]),
                    (&json!("connect"), &json!(format!("localhost:{port}")))
                );
                assert_has(reply.text(), "--allow-domain localhost");
            }
            assert_eq!(
                cell.bash("curl -s https://packages.invalid")["denials"][0]["target"],
                "packages.invalid:443"
            );
        }
        assert_eq!(site.requests(), "");
        for options in [
            allowing(&["localhost"]),
            json!({"settings": {"permissions": {"allow": ["WebFetch(domain:localhost)"]}}}),
        ] {
            assert_eq!(world.cell_with(options).sh(&format!("{plain}; {tunnel}")), "hellohello");
        }
        let one_port = world.cell_with(allowing(&[&format!("localhost:{}", site.port)]));
        assert_eq!(one_port.sh(&plain), "hello");
        one_port.bash(&tunnel).fails("unlisted host");
        let run = format!("{} run --allow-domain localhost", world.installed_binary());
        assert_eq!(world.sh(&format!("{run} -- curl -s {}", site.url("/hello"))), "hello");
        assert_has(
            world.sh(&format!(
                "{run} --deny-domain localhost -- curl -s {} 2>&1",
                site.url("/hello")
            )),
            "toolcell: Refused to connect to",
        );
    }

    #[needs(Curl, Namespaces, OpenSsl)]
    fn only_trusted_settings_open_the_network(world: &World) {
        let site = Site::start(world);
        world.write(".claude/settings.json", allowing(&["localhost"])["settings"].to_string());
        world.cell().bash(&curl(&site.url("/hello"))).fails("unlisted host");
        assert_eq!(
            world.cell_with(json!({"trust_project": true})).sh(&curl(&site.url("/hello"))),
            "hello"
        );
    }

    #[needs(Curl, Namespaces, OpenSsl)]
    fn a_name_does_not_lead_to_a_local_address_that_is_not_listed(world: &World) {
        let site = Site::start(world);
        let by_name = curl(&format!("http://app.localhost:{}/hello", site.port));
        for options in [allowing(&["app.localhost"]), json!({"network": "open"})] {
            let cell = world.cell_with(options);
            cell.bash(&by_name).fails("private address");
            cell.bash(&curl(&format!("http://127.0.0.1:{}/hello", site.port)))
                .fails("unlisted host");
        }
        assert_eq!(site.requests(), "");
        assert_eq!(
            world.cell_with(allowing(&["app.localhost", "127.0.0.1"])).sh(&by_name),
            "hello"
        );
    }

    #[needs(Curl, Namespaces, OpenSsl)]
    fn an_open_network_keeps_denied_domains_and_the_file_rules(world: &World) {
        let site = Site::start(world);
        world.write(".env", "made up");
        let settings =
            json!({"permissions": {"deny": ["Read(.env)", "WebFetch(domain:no.invalid)"]}});
        let cell =
            server_behind(world, &site, &[]).open(json!({"network": "open", "settings": settings}));
        assert_eq!(cell.sh(&curl("http://any.invalid/hello")), "hello");
        cell.bash(&curl("http://no.invalid/hello")).fails("WebFetch(domain:no.invalid)");
        assert_has(cell.sh("cat .e*"), "blank");
    }

    #[needs(Curl, Namespaces, OpenSsl)]
    fn an_unlisted_host_is_asked_about_once(world: &World) {
        let site = Site::start(world);
        let cell = server_behind(world, &site, &[]).open(json!({"approvals": true}));
        let twice =
            json!({"command": format!("{0} & {0}; wait", curl("https://packages.invalid/hello"))});
        let call = cell.start_call("Bash", twice.clone());
        let question = cell.question();
        let asked = ["action", "target", "suggested_rule"]
            .map(|name| question["params"][name].as_str().unwrap());
        assert_eq!(asked, ["connect", "packages.invalid:443", "WebFetch(domain:packages.invalid)"]);
        cell.answer(&question, json!({"decision": "deny"}));
        assert_eq!(
            (&cell.finish_call(call)["denials"][0]["rule"], site.requests().as_str()),
            (&json!("unlisted host"), "")
        );
        assert_eq!(
            cell.call_answering("Bash", twice.clone(), json!({"decision": "allow"})).stdout(),
            "hellohello"
        );
        cell.call_answering(
            "Bash",
            twice.clone(),
            json!({"decision": "allow", "remember": "local"}),
        );
        assert_eq!(cell.call("Bash", twice).stdout(), "hellohello");
        assert_has(world.read(".claude/settings.local.json"), "WebFetch(domain:packages.invalid)");
    }

    #[needs(Curl)]
    fn a_refusal_in_the_background_is_reported_too(world: &World) {
        let cell = world.cell();
        let job = cell.job("curl -s http://job.invalid");
        cell.server.receive(|message| message["method"] == "job/exited");
        assert_eq!(
            cell.request("job/output", json!({"job_id": job}))["denials"][0]["target"],
            "job.invalid:80"
        );
        cell.sh("(until [ -e go ]; do sleep 0.01; done; curl -s http://left.invalid; touch done) >/dev/null &");
        world.write("go", "");
        eventually("it tried", || world.exists("done"));
        assert_has(cell.bash("true").text(), "left.invalid:80");
    }

    #[needs(Curl, Namespaces, OpenSsl)]
    fn plan_mode_closes_the_network_and_cuts_what_is_open(world: &World) {
        let site = Site::start(world);
        let mut options = allowing(&["localhost"]);
        options["host_ports"] = json!([site.tls_port]);
        let cell = world.cell_with(options);
        let commands = [
            curl(&site.url("/hello")),
            format!("curl -sSk --noproxy '*' https://localhost:{}/hello", site.tls_port),
        ];
        let job = cell.job(&format!(
            "exec 5<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}; printf 'CONNECT localhost:{} HTTP/1.1\\r\\n\\r\\n' >&5; head -c 12 <&5; cat <&5 >/dev/null",
            site.port
        ));
        assert_has(
            cell.request("job/output", json!({"job_id": job, "wait_ms": 60000})).to_string(),
            "200",
        );
        cell.set_mode("plan");
        commands.iter().for_each(|command| drop(cell.bash(command).fails("closed in plan mode")));
        assert_eq!(site.requests(), "");
        cell.set_mode("default");
        cell.server.receive(|message| message["method"] == "job/exited");
        commands.iter().for_each(|command| assert_eq!(cell.sh(command), "hello"));
    }

    #[needs(Curl)]
    fn the_cells_own_servers_answer_whether_or_not_localhost_is_listed(world: &World) {
        for options in [json!({}), allowing(&["localhost"])] {
            let cell = world.cell_with(options);
            let port = free_port();
            cell.job(&format!("python3 -m http.server -b 127.0.0.1 {port}"));
            eventually("it answers", || {
                cell.bash(&format!("curl -sf http://localhost:{port}/"))["is_error"] == false
            });
        }
    }

    #[needs(Curl, Namespaces, OpenSsl)]
    fn the_upstream_proxy_gets_its_password_and_the_cell_does_not(world: &World) {
        let site = Site::start(world);
        let cell =
            server_behind(world, &site, &[]).open(allowing(&["packages.invalid", "localhost"]));
        let forged = curl("-H 'Host: other.invalid' http://packages.invalid/hello");
        assert_eq!(
            cell.sh(&format!(
                "{forged}; {}; {}",
                curl("https://packages.invalid/hello"),
                curl(&site.url("/hello"))
            )),
            "hello".repeat(3)
        );
        let password = "Basic dXNlcjptYWRlLXVw";
        assert_eq!(
            site.requests().lines().collect::<Vec<_>>(),
            [
                &format!("GET http://packages.invalid/hello HTTP/1.1 packages.invalid {password}"),
                &format!("CONNECT packages.invalid:443 HTTP/1.1 packages.invalid:443 {password}"),
                "GET /hello HTTP/1.1 packages.invalid None",
                &format!("GET /hello HTTP/1.1 localhost:{} None", site.port),
            ]
        );
        assert!(!cell.sh("env").contains("made-up"));
    }

    #[needs(Java, Namespaces, Node, OpenSsl)]
    fn git_node_and_java_find_the_proxy(world: &World) {
        let site = Site::start(world);
        world.git_init();
        world.sh(&format!("git commit -q --allow-empty -m x; git clone -q --bare . {0}/files/x.git; git -C {0}/files/x.git update-server-info", site.dir.display()));
        world.write("Get.java", "class Get { public static void main(String[] urls) throws Exception {
            for (var url : urls) System.out.write(new java.net.URL(url).openStream().readAllBytes()); System.out.flush(); } }");
        let cell =
            server_behind(world, &site, &[]).open(allowing(&["packages.invalid", "localhost"]));
        cell.sh("git clone -q https://packages.invalid/x.git /tmp/clone");
        let fetch = "node -e 'process.argv.slice(1).forEach(url => fetch(url).then(r => r.text()).then(console.log, console.log))'";
        assert_eq!(
            cell.sh(&format!("{fetch} https://packages.invalid/hello {}", site.url("/hello"))),
            "hello\nhello\n"
        );
        assert_eq!(
            cell.bash(&format!("{fetch} https://other.invalid"))["denials"][0]["target"],
            "other.invalid:443"
        );
        assert_eq!(
            cell.sh(&format!("java Get.java http://packages.invalid/hello {}", site.url("/hello"))),
            "hellohello"
        );
    }

    #[needs(Curl, Namespaces, OpenSsl)]
    fn large_bodies_arrive_whole_both_ways(world: &World) {
        let site = Site::start(world);
        let sum = world.sh(&format!(
            "mkdir {0}/files; head -c 30M /dev/urandom | tee big {0}/files/big | sha1sum",
            site.dir.display()
        ));
        let cell = world.cell_with(allowing(&["localhost"]));
        for how in ["", "--proxytunnel"] {
            assert_eq!(
                cell.sh(&format!("{} | sha1sum", curl(&format!("{how} {}", site.url("/big"))))),
                sum
            );
            assert_eq!(
                cell.sh(&curl(&format!("{how} --data-binary @big {}", site.url("/")))),
                "None sent 31457280 bytes"
            );
        }
    }

    #[needs(Namespaces, OpenSsl)]
    fn bad_requests_are_refused_and_other_traffic_goes_on(world: &World) {
        let site = Site::start(world);
        let script = python(&format!(
            r#"
import os, socket, urllib.request
proxy = ('127.0.0.1', int(os.environ['http_proxy'].split(':')[2]))
def send(request):
    connection = socket.create_connection(proxy)
    connection.sendall(request)
    return connection
for request in [b'\x16\x03\x01 junk\r\n\r\n', b'GET /hello HTTP/1.1\r\n\r\n', b'CONNECT localhost HTTP/1.1\r\n\r\n', b'GET ftp://localhost/ HTTP/1.1\r\n\r\n',
                b'GET http://localhost:99999/ HTTP/1.1\r\n\r\n', b'GET http://localhost/ HTTP/1.1\r\nX: ' + b'x' * 66000 + b'\r\n\r\n']:
    print(send(request).recv(12)[9:].decode(), end=' ')
stalled = [send(b'GET http://local') for _ in range(600)]
print(urllib.request.urlopen('{}').read().decode(), end=' ')
print(stalled[-1].recv(1))
"#,
            site.url("/hello")
        ));
        assert_eq!(
            world.cell_with(allowing(&["localhost"])).sh(&script),
            "400 400 400 400 400 431 hello b''\n"
        );
    }
);
