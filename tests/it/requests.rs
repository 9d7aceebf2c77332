//! Ended TLS: its settings, its failures, and the rules on part of a site.

use crate::credentials::masking;
use crate::support::*;

const API: &str = "https://api.example.test";

fn with_network(network: Value) -> Value {
    json!({"settings": {"sandbox": {"network": network}}})
}

#[track_caller]
fn assert_denied(cell: &Cell, arguments: &str, target: &str) {
    let reply =
        cell.bash(&format!("curl -sS --path-as-is --fail-with-body {arguments}")).fails(target);
    assert_eq!(
        (&reply["denials"][0]["action"], &reply["denials"][0]["target"]),
        (&json!("connect"), &json!(target))
    );
}

in_both_isolations!(
    #[needs(Namespaces, Network, Node)]
    fn packages_are_downloaded_from_the_registry_and_never_published(world: &World, host: Host) {
        let net = Internet::start(world);
        world.write(net.dir.join("stand_in.py"), include_str!("../data/stand_in.py"));
        net.serve("mkdir registry; cp cert.pem key.pem token registry; exec python3 stand_in.py registry 8443", 8443);
        world.write("package.json", r#"{"name": "mine", "version": "1.0.0"}"#);
        world.write(".npmrc", "registry=https://api.example.test:8443/npm/\n//api.example.test:8443/:_authToken=${TOKEN}\n//api.example.test:8443/npm/:_authToken=${TOKEN}\n");
        let page = include_str!("../../docs/network.md");
        let recipe = page
            .split("```json\n")
            .filter_map(|it| it.split("```").next())
            .find(|it| it.contains("never publish"));
        let settings = recipe
            .unwrap()
            .replace("registry.npmjs.org", "api.example.test")
            .replace("NPM_TOKEN", "TOKEN");
        let cell =
            net.cell(host, json!({"settings": serde_json::from_str::<Value>(&settings).unwrap()}));
        cell.sh("npm install --no-audit answer");
        let refused = cell.bash("npm publish").fails("never publish");
        assert_eq!(refused["denials"][0]["target"], "PUT api.example.test:8443/npm/mine");
        let log = || world.read(net.dir.join("registry/log"));
        assert!(!log().contains("PUT"));
        net.cell(host, masking()).sh("npm publish");
        assert_has(log(), "PUT /npm/mine");
    }

    #[needs(Curl, Namespaces, Network)]
    fn access_and_path_rules_hold_for_every_spelling(world: &World, host: Host) {
        let net = Internet::start(world);
        let cell = net.cell(host, with_network(json!({
            "allow": ["api.example.test", {"domain": "other.example.test", "access": "read", "path": "/public"}],
            "deny": [
                {"domain": "api.example.test", "path": "/admin"},
                {"domain": "api.example.test", "access": "write", "unless": ["/search"]},
            ],
        })));
        let other = "https://other.example.test";
        for version in ["--http1.1", "--http2"] {
            let curl = format!("curl -sSf {version}");
            let allowed = format!(
                "{curl} {API}/administer; {curl} -d x {API}/search; {curl} {other}/public/a?b"
            );
            assert_eq!(cell.sh(&allowed), "done".repeat(3));
            net.requests();
            for path in ["/admin", "/ADMIN/users", "//admin", "/%61dmin", "/x/../admin", "/admin;x"]
            {
                assert_denied(
                    &cell,
                    &format!("{version} '{API}{path}?q'"),
                    &format!("GET api.example.test:443{path}"),
                );
            }
            for (arguments, target) in [
                (format!("-X DELETE {API}/a"), "DELETE api.example.test:443/a"),
                (format!("-X GET -d body {API}/a"), "GET api.example.test:443/a"),
                (format!("-H X-HTTP-Method-Override:PUT {API}/a"), "GET api.example.test:443/a"),
                (format!("-d x {API}/search/../a"), "POST api.example.test:443/search/../a"),
                (format!("{other}/private"), "GET other.example.test:443/private"),
                (
                    format!("{other}/public/%2e%2e/private"),
                    "GET other.example.test:443/public/%2e%2e/private",
                ),
                (format!("-d x {other}/public"), "POST other.example.test:443/public"),
                ("http://api.example.test/admin".into(), "GET api.example.test:80/admin"),
                ("-p http://api.example.test/admin".into(), "GET api.example.test:80/admin"),
            ] {
                assert_denied(&cell, &format!("{version} {arguments}"), target);
            }
            assert_eq!(net.requests(), "");
        }
        assert_denied(
            &cell,
            &format!("--http1.1 -H Upgrade:websocket {API}/socket"),
            "GET api.example.test:443/socket",
        );
        // What is not HTTP could carry anything.
        for name in ["api", "other"] {
            let reply =
                cell.bash(&format!("curl -sp -x $https_proxy gopher://{name}.example.test:7"));
            assert_eq!(
                (reply.stdout(), &reply["denials"][0]["target"]),
                ("", &json!(format!("{name}.example.test:7")))
            );
        }
    }
);

as_both!(
    #[needs(Curl, Namespaces, Network)]
    fn each_request_under_an_ask_rule_is_a_question(world: &World) {
        let net = Internet::start(world);
        let ask = json!({"domain": "api.example.test", "access": "write"});
        let mut options = with_network(json!({"allow": ["api.example.test"], "ask": [ask]}));
        options["approvals"] = true.into();
        let cell = net.cell(Host::Namespaces, options);
        let call = cell.start_call("Bash", json!({"command": format!("curl -s --noproxy '*' {API}/a; curl -s -d x {API}/a {API}/a")}));
        for decision in ["allow", "deny"] {
            let question = cell.question();
            assert_eq!(question["params"]["target"], "POST api.example.test:443/a");
            cell.answer(&question, json!({"decision": decision}));
        }
        assert!(cell.finish_call(call).stdout().starts_with("donedone[toolcell] Refused"));
        assert_eq!(net.requests().matches("POST").count(), 1);
    }

    #[needs(Curl, Namespaces, Network)]
    fn tls_is_ended_where_and_with_what_the_settings_say(world: &World) {
        let net = Internet::start(world);
        world.sh("openssl req -x509 -days 2 -newkey rsa:2048 -nodes -subj /CN=ours -keyout ca.key -out ca.pem");
        let options = |tls: Value| {
            let deny = json!({"domain": "db.example.test", "path": "/admin"});
            with_network(
                json!({"allowedDomains": ["*.example.test", ADDRESS], "deny": [deny], "tlsTerminate": tls}),
            )
        };
        let open = |tls| net.cell(Host::Namespaces, options(tls));
        let issuers = |cell: &Cell| {
            cell.sh(&format!("for host in api.example.test other.example.test {ADDRESS}; do curl -sv https://$host 2>&1 | grep issuer: | cut -d= -f2; done | xargs"))
        };
        assert_eq!(issuers(&open(json!({}))), "toolcell toolcell toolcell\n");
        assert_eq!(
            issuers(&open(json!({"onlyWhereNeeded": true}))),
            "authority authority authority\n"
        );
        let own = open(
            json!({"caCertPath": "ca.pem", "caKeyPath": "ca.key", "excludeDomains": ["other.example.test", "db.example.test"]}),
        );
        assert_eq!(issuers(&own), "ours authority ours\n");
        own.bash("cat ca.k*").fails("Permission denied");
        own.bash("curl -s https://db.example.test/fine").fails("cannot be read");
        let trusting = open(json!({"extraCaCertPaths": [net.dir.join("forged.pem")]}));
        assert_eq!(trusting.sh(&format!("curl -sS {API}:445")), "done");
        assert!(!trusting.sh("cat $SSL_CERT_FILE").contains("PRIVATE"));

        let server = net.server(&[]);
        for (tls, cause) in [
            (json!({"caCertPath": "ca.pem"}), "both caCertPath and caKeyPath"),
            (
                json!({"caCertPath": "ca.pem", "caKeyPath": net.dir.join("ca.key")}),
                "not the key of",
            ),
            (json!({"extraCaCertPaths": ["ca.key"]}), "holds no certificate"),
        ] {
            assert_has(
                server.error("cell/open", server.open_params(options(tls))).to_string(),
                cause,
            );
        }
    }

    #[needs(Curl, Namespaces, Network)]
    fn each_failure_names_its_cause_and_holds_up_nobody(world: &World) {
        let net = Internet::start(world);
        let server = net.server(&[]);
        let [cell, stalled, neighbour] = [(); 3].map(|()| server.open(masking()));
        let curl = r#"curl -sS --fail-with-body -H "Authorization: Bearer $TOKEN""#;
        let half_a_hello =
            r"exec 3<>/dev/tcp/api.example.test/443; printf '\26\3\1\2\0' >&3; cat <&3";
        let stalls = format!(
            "for _ in $(seq 20); do ({half_a_hello}) & done; touch started; {curl} {API}:444; wait"
        );
        let stalls = stalled.start_call("Bash", json!({"command": stalls}));
        eventually("they have started", || world.exists("started"));
        assert_eq!(neighbour.sh(&format!("{curl} {API}/whoami")), "welcome");
        net.requests();

        for (arguments, cause) in [
            (format!("{API}:445"), "its certificate is not valid"),
            (format!("-k --http1.1 --noproxy '*' {API}:445"), "its certificate is not valid"),
            (format!("{API}:446"), "api.example.test:446: Connection refused"),
            (format!("--noproxy '*' {API}:446"), "api.example.test:446: Connection refused"),
            (format!("--http1.1 -H X:$(printf %066000d 0) {API}"), "431"),
        ] {
            cell.bash(&format!("{curl} {arguments}")).fails(cause);
        }
        world.write("pinned.pem", world.read(net.dir.join("ca.pem")));
        let other_key = format!("--pinnedpubkey sha256//{}=", "A".repeat(43));
        for pin in ["--cacert pinned.pem", &other_key] {
            let mut told = cell.bash(&format!("{curl} {pin} {API}")).fails("SSL").text().to_owned();
            eventually("a result gives the way out", || {
                told.push_str(cell.bash("true").text());
                told.contains("excludeDomains")
            });
        }
        assert_eq!(net.requests(), "");
        let stalls = stalled.finish_call(stalls);
        for cause in ["did not finish the TLS handshake in 10s", "its handshake stalled"] {
            assert_has(stalls.text(), cause);
        }
    }
);
