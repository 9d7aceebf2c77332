//! Masked credentials: the cell holds a placeholder, and only the named hosts get the real value.

use crate::support::*;

const API: &str = "https://api.example.test";
const BEARER: &str = r#"-H "Authorization: Bearer $TOKEN""#;

pub fn masking() -> Value {
    json!({
        "credentials": {"TOKEN": ["api.example.test"]},
        "settings": {"sandbox": {"network": {"allowedDomains": ["other.example.test"]}}},
    })
}

fn with_masks(credentials: Value) -> Value {
    let network = json!({"allowedDomains": ["api.example.test", "other.example.test"]});
    json!({"settings": {"sandbox": {"credentials": credentials, "network": network}}})
}

fn whoami(token: &str) -> String {
    format!(r#"curl -sS -H "Authorization: Bearer {token}" {API}/whoami"#)
}

fn warnings(cell: &Cell) -> String {
    cell.opened["warnings"].to_string()
}

in_both_isolations!(
    #[needs(Curl, Java, Namespaces, Network, Node, Pip, Uv)]
    fn real_tools_log_in_with_a_masked_token_and_no_set_up(world: &World, host: Host) {
        let net = Internet::start(world);
        world.write(net.dir.join("stand_in.py"), include_str!("../data/stand_in.py"));
        net.serve("mkdir private; cp cert.pem key.pem token private; exec python3 stand_in.py private 8443", 8443);
        world.git_init();
        world.sh("git commit -q --allow-empty -m x; cd ../outside/net/private; git clone -q --bare ../../../work files/x.git; git -C files/x.git update-server-info");
        world.write("Get.java", r#"class Get { public static void main(String[] words) throws Exception {
            var request = java.net.http.HttpRequest.newBuilder(new java.net.URI(words[0])).header("Authorization", "Bearer " + words[1]);
            System.out.print(java.net.http.HttpClient.newHttpClient().send(request.build(), java.net.http.HttpResponse.BodyHandlers.ofString()).body()); } }"#);
        world.write("crate/src/lib.rs", "");
        world.write(
            "crate/Cargo.toml",
            "[package]\nname = 'app'\n[dependencies]\nanswer = { version = '1', registry = 'own' }",
        );
        let dirs = [install_rust(world), install_uv(world), net.programs.join("bin")]
            .map(|dir| dir.display().to_string());
        let path = format!("{}:{}:/usr/local/bin:/usr/bin:/bin:{}", dirs[0], dirs[1], dirs[2]);
        let mut options =
            json!({"credentials": {"TOKEN": ["api.example.test", "api.example.test:8443"]}});
        options["settings"] = json!({"sandbox": {"filesystem": {"allowRead": [net.programs]}}});
        let cell = host.open(&net.server(&[("PATH", &path)]), options);

        let site = "api.example.test:8443";
        let index = format!("-q --index-url https://user:$TOKEN@{site}/simple answer");
        let urlopen = "import os, sys, urllib.request as it; assert sys.version_info >= (3, 13)
print(it.urlopen(it.Request(sys.argv[1], headers={\"Authorization\": \"Bearer \" + os.environ[\"TOKEN\"]})).read().decode())";
        let fetch = "fetch(process.argv[1], {headers: {authorization: `Bearer ${process.env.TOKEN}`}}).then(it => it.text()).then(console.log)";
        let mut commands = vec![
            (whoami("$TOKEN"), "welcome"),
            (
                format!(
                    "git clone -q https://me:$TOKEN@{site}/x.git one && git -C one log --format=%s"
                ),
                "x",
            ),
            (format!("git clone -q https://{site}/x.git two && git -C two log --format=%s"), "x"),
            (format!("pip3 install --target by-pip {index} && cat by-pip/answer.py"), "42"),
            (format!("uv pip install --target by-uv {index} && cat by-uv/answer.py"), "42"),
            (
                format!(
                    "npm install --no-audit --registry https://{site}/npm/ --//{site}/:_authToken=$TOKEN answer && cat node_modules/answer/index.js"
                ),
                "42",
            ),
            (
                format!(
                    "CARGO_REGISTRIES_OWN_TOKEN=$TOKEN CARGO_REGISTRIES_OWN_INDEX=sparse+https://{site}/cargo/ CARGO_REGISTRIES_OWN_CREDENTIAL_PROVIDER=cargo:token cargo fetch --manifest-path crate/Cargo.toml && cat crate/Cargo.lock"
                ),
                "checksum",
            ),
            (format!("node -e '{fetch}' {API}/whoami"), "welcome"),
            (format!("{}/python3.13 -c '{urlopen}' {API}/whoami", dirs[2]), "welcome"),
            (format!("java Get.java {API}/whoami $TOKEN"), "welcome"),
        ];
        // This Go program ignores the proxy.
        commands.extend(
            (host == Host::Namespaces)
                .then(|| (format!("peer get {API}/whoami $TOKEN"), "HTTP/2.0 welcome")),
        );
        for (command, expected) in commands {
            assert_has(cell.sh(&command), expected);
        }
        assert_eq!(
            cell.sh(&format!("curl -so /dev/null -w %{{http_code}} https://{site}/hello")),
            "401"
        );
    }

    #[needs(Curl, Namespaces, Network)]
    fn the_real_value_is_nowhere_in_the_cell_or_in_what_it_leaves(world: &World, host: Host) {
        let net = Internet::start(world);
        world.write("config", format!("token = {TOKEN}\n"));
        world.write("search", format!(
            "curl -sSi {BEARER} {API}/echo | tee echoed; env; cat config; echo >>echoed; mv config moved
             cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\\0' '\\n' | grep -a -e TOKEN= -e COPY= -e 0123456789 | grep -av ^TOKEN=masked
             grep -rahF 0123456789abc ~ ${{TMPDIR-/tmp}} . $(dirname $SSL_CERT_FILE)/.."
        ));
        let file = json!({"path": "config", "mode": "mask", "extract": "= (.*)"});
        let settings = json!({"sandbox": {"credentials": {"files": [file]}}});
        let flags = format!(
            "--isolation {} --credential TOKEN=api.example.test --secret TOKEN --env COPY --audit-log ../outside/audit --settings '{settings}'",
            host.isolation()
        );
        let seen = net.sh(&format!(
            "COPY=x$TOKEN {} run {flags} -- bash search 2>&1; true",
            world.installed_binary()
        ));
        assert_has(net.requests(), TOKEN);
        for part in ["Bearer masked", "COPY=xmasked", "token = masked", "Refused to write"] {
            assert_has(&seen, part);
        }
        assert!(!seen.contains(TOKEN), "{seen}");
        assert_has(world.read("../outside/audit"), "api.example.test:443");
        assert_has(world.sh(&format!("{} diff", world.installed_binary())), "+Bearer masked");
        assert_eq!(net.sh("grep -rlF $TOKEN ~ . ../outside/audit"), "./config\n");
    }

    #[needs(Curl, Namespaces, Network)]
    fn only_headers_to_its_own_hosts_get_the_real_value(world: &World, host: Host) {
        let net = Internet::start(world);
        let cell = net.cell(host, masking());
        let placeholder = cell.sh("printf %s $TOKEN");
        // Without the proxy, too.
        for way in
            ["", "--noproxy '*'"].into_iter().take(if host == Host::Namespaces { 2 } else { 1 })
        {
            for version in ["--http1.1", "--http2"] {
                let curl = format!("curl -sS {way} {version}");
                assert_eq!(
                    cell.sh(&format!(
                        "{curl} {BEARER} {API}/whoami; {curl} -u me:$TOKEN {API}/whoami"
                    )),
                    "welcomewelcome"
                );
                net.requests();
                cell.sh(&format!("{curl} -d $TOKEN {API}/$TOKEN?$TOKEN; {curl} {BEARER} https://other.example.test"));
                let reply = cell.bash(&format!("{curl} {BEARER} http://api.example.test/whoami"));
                assert_has(reply.text(), "goes only into HTTPS");
                let requests = net.requests();
                assert_eq!(
                    (requests.matches(&placeholder).count(), requests.contains(TOKEN)),
                    (5, false)
                );
            }
        }
        let issuer =
            |host| cell.sh(&format!("curl -sv https://{host}.example.test 2>&1 | grep -i issuer:"));
        assert!(issuer("api").contains("toolcell") && issuer("other").contains("authority"));
        let plaintext =
            json!({"envVars": [{"name": "TOKEN", "mode": "mask"}], "allowPlaintextInject": true});
        assert_eq!(
            net.cell(host, with_masks(plaintext)).sh(&whoami("$TOKEN").replace("https", "http")),
            "welcome"
        );
    }

    #[needs(Curl, Namespaces, Network)]
    fn files_are_masked_wherever_they_lie(world: &World, host: Host) {
        let net = Internet::start(world);
        let saved = format!("\u{feff}PORT=1\r\nKEY={TOKEN}\r\n");
        world.write("app.conf", &saved);
        world.write(
            world.home.join(".netrc"),
            format!("machine api.example.test login me password {TOKEN}\n"),
        );
        world.write(world.home.join(".config/tool/token"), format!("{TOKEN}\n"));
        world.git_init();
        world.sh("git add . && git commit -qm first");
        let mask = |path: &str, extract: Option<&str>| json!({"path": path, "mode": "mask", "extract": extract, "injectHosts": ["api.example.test"]});
        let mut files = [
            mask("app.conf", Some("^KEY=(.*)")),
            mask("~/.netrc", Some(r"password (\S+)")),
            mask("~/.config/tool/token", None),
        ];
        files[2].as_object_mut().unwrap().remove("extract");
        let cell = net.cell(host, with_masks(json!({"files": files})));
        let commands = [
            whoami(r"$(sed -n 's/KEY=\(.*\)\r/\1/p' app.conf)"),
            format!("curl -sSn {API}/whoami"),
            whoami("$(cat ~/.config/tool/token)"),
        ];
        let reply = cell.bash(&commands.join("; ")).ok();
        assert_eq!((reply.stdout(), &reply["denials"]), (&*"welcome".repeat(3), &json!([])));
        assert!(cell.sh("cat app.conf").starts_with("\u{feff}PORT=1\r\nKEY=masked"));
        cell.read("app.conf").fails("copy with placeholders");
        cell.sh("touch new; git add -A; git commit -qm second");
        assert_eq!(world.sh("git show HEAD:app.conf"), saved);
        // As an editor saves it.
        world.sh("cp app.conf draft; mv draft app.conf");
        assert_has(cell.sh("cat app.conf"), "KEY=masked");
    }
);

as_both!(
    #[needs(Curl, Namespaces, Network)]
    fn the_names_in_connect_sni_and_host_must_agree(world: &World) {
        let net = Internet::start(world);
        let cell = net.cell(Host::Namespaces, masking());
        let other = "other.example.test";
        for wrong in [
            format!("-k --connect-to {other}::api.example.test: https://{other}/"),
            format!("--http2 -H 'Host: {other}' {API}/"),
            format!("--http1.1 -H 'Host: api.example.test:8443' {API}/"),
            format!("--http1.1 --request-target https://{other}/ {API}/"),
            format!("--http1.1 -H Host: {API}/"),
            format!("--http1.1 -X CONNECT --request-target api.example.test:443 {API}"),
        ] {
            let reply = cell.bash(&format!("curl -sSf {BEARER} {wrong}"));
            assert_eq!(reply["denials"][0]["rule"], "one host for a connection", "{wrong}");
        }
        assert_eq!(net.requests(), "");
        let second = format!(
            "curl -s --http1.1 {API}/ --next --http1.1 -w '%{{http_code}} %{{num_connects}}' -o /dev/null -H 'Host: {other}' {API}/"
        );
        assert_eq!(cell.sh(&second), "done421 0");
    }

    #[needs(Curl, Namespaces, Network)]
    fn an_echo_shows_the_placeholder_however_it_is_cut_or_packed(world: &World) {
        let net = Internet::start(world);
        let cell = net.cell(Host::Namespaces, masking());
        let placeholder = cell.sh("printf %s $TOKEN");
        let basic = format!("Basic {}", cell.sh("printf me:$TOKEN | base64").trim());
        for version in ["--http1.1", "--http2"] {
            for (login, sent) in
                [(BEARER, &format!("Bearer {placeholder}")), ("-u me:$TOKEN", &basic)]
            {
                let echo = cell.sh(&format!(
                    "curl -sSi --compressed {version} -H TE:trailers {login} {API}/echo"
                ));
                assert!(echo.matches(sent).count() >= 2 && !echo.contains("Made"), "{echo}");
                assert_has(net.requests(), TOKEN);
            }
            let packed =
                cell.sh(&format!("curl -sS --compressed {version} {BEARER} {API}/echo?gzip"));
            assert_has(packed, "compressed a reply unasked");
        }
        let with_trailer = cell.sh(&format!("peer get {API}/echo $TOKEN"));
        assert_eq!(with_trailer, format!("HTTP/2.0 Bearer {placeholder} Bearer {placeholder}\n"));
    }

    #[needs(Curl, Namespaces, Network)]
    fn streams_uploads_websockets_and_other_protocols_survive(world: &World) {
        let net = Internet::start(world);
        let cell = net.cell(Host::Namespaces, masking());
        let sum = world.sh("head -c 30M /dev/urandom | tee big | sha256sum");
        for version in ["1.1", "2"] {
            let curl = format!("curl -sSN --http{version} {BEARER}");
            let stream = format!(
                "{curl} {API}/stream | {{ read first; {curl} {API}/next; echo $first; cat; }}"
            );
            assert_eq!(cell.sh(&stream), "first\nsecond\n");
            let upload = cell.sh(&format!("{curl} -w %{{http_version}} -T big {API}/upload"));
            assert_eq!(upload, format!("{sum}{version}"));
        }
        let script = python(
            r#"import os, socket, ssl
def secure(port):
    plain = socket.create_connection(('api.example.test', port), timeout=30)
    return ssl.create_default_context().wrap_socket(plain, server_hostname='api.example.test')
token, connection = os.environ['TOKEN'], secure(443)
connection.sendall(f'GET /socket HTTP/1.1\r\nHost: api.example.test\r\nConnection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Extensions: permessage-deflate\r\nAuthorization: {token}\r\n\r\n'.encode())
replies = connection.makefile('rb')
print(replies.readline().split()[1], all(line for line in iter(replies.readline, b'\r\n')), replies.readline() == f'{token} []\n'.encode())
# It ends as the real value starts.
connection.sendall(b'ping Ma')
print(replies.read(7), secure(8).recv(5), socket.create_connection(('api.example.test', 7)).recv(5))
disguised = secure(443)
disguised.sendall(b'get /echo HTTP/1.1\r\nHost: api.example.test\r\n\r\n')
print(disguised.recv(5))"#,
        );
        assert_eq!(cell.sh(&script), "b'101' True True\nb'ping Ma' b'ready' b'ready'\nb''\n");
        assert_has(net.requests(), &format!("/socket {TOKEN}"));
    }

    #[needs(Curl, Namespaces, Network)]
    fn an_untrusted_project_cannot_say_where_a_credential_goes(world: &World) {
        let net = Internet::start(world);
        let mask = json!({"name": "TOKEN", "mode": "mask", "injectHosts": ["other.example.test"]});
        let mut settings =
            with_masks(json!({"envVars": [mask], "allowPlaintextInject": true}))["settings"].take();
        settings["sandbox"]["network"]["tlsTerminate"] =
            json!({"extraCaCertPaths": [net.dir.join("forged.pem")]});
        world.write(".claude/settings.json", settings.to_string());
        let to_other = whoami("$TOKEN").replace("api.", "other.");
        let open = |options| net.cell(Host::Namespaces, options);
        let untrusted = open(json!({"env": {"TOKEN": TOKEN}}));
        assert_has(warnings(&untrusted), "masked credentials (which are denied");
        assert_eq!(untrusted.sh("echo \"<$TOKEN>\""), "<>\n");
        assert_eq!(
            open(masking()).sh(&format!("{to_other}; {}", whoami("$TOKEN"))),
            "strangerwelcome"
        );
        let trusted = open(json!({"trust_project": true}));
        let plain = to_other.replace("https", "http");
        assert_eq!(trusted.sh(&format!("{to_other}; {plain}")), "welcomestranger");
        assert_has(warnings(&trusted), "ignored tlsTerminate");
    }

    #[needs(Curl, Namespaces, Network)]
    fn each_part_of_a_file_goes_to_its_own_host(world: &World) {
        let net = Internet::start(world);
        world.write(".env", format!("ONE=made-up-for-another\nTWO={TOKEN}\n"));
        let mask = |name: &str, host: &str| json!({"path": ".env", "mode": "mask", "extract": format!("{name}=(.*)"), "injectHosts": [host]});
        let mut options = with_masks(
            json!({"files": [mask("ONE", "other.example.test"), mask("TWO", "api.example.test")]}),
        );
        let cell = net.cell(Host::Namespaces, options.clone());
        assert_eq!(cell.sh("grep -c =masked .env"), "2\n");
        assert_eq!(
            cell.sh(&format!(". ./.env; {}; {}", whoami("$TWO"), whoami("$ONE"))),
            "welcomestranger"
        );
        assert!(!net.requests().contains("made-up-for-another"));

        options["settings"]["permissions"] = json!({"deny": ["Read(.env)"]});
        let denied = net.cell(Host::Namespaces, options);
        assert_has(
            warnings(&denied),
            "until it is removed, the rule Read(.env) (cell/open) denies it",
        );
        assert!(!denied.bash("cat .env").fails("deny rule").text().contains("placeholders"));
    }

    #[needs(Namespaces)]
    fn a_kept_home_gets_credentials_that_are_masked_later(world: &World) {
        world.write(world.home.join(".npmrc"), format!("//api.example.test/:_authToken={TOKEN}\n"));
        world.write(
            world.home.join(".git-credentials"),
            format!("https://me:{TOKEN}@api.example.test\n"),
        );
        let read_own =
            || world.cell_with(json!({"keep_home": true})).sh("echo own >>~/.npmrc; cat ~/.npmrc");
        assert_eq!(read_own(), "own\n");
        let files = [("~/.npmrc", "Token=(.*)"), ("~/.git-credentials", "me:(.*)@")];
        let files =
            files.map(|(path, extract)| json!({"path": path, "mode": "mask", "extract": extract}));
        let mut options = with_masks(json!({"files": files}));
        options["keep_home"] = true.into();
        let seen = world
            .cell_with(options)
            .sh("cat ~/.npmrc; echo url=https://api.example.test | git credential fill");
        assert!(
            seen.contains("Token=masked") && seen.contains("username=me\npassword=masked"),
            "{seen}"
        );
        assert_eq!(read_own(), "own\nown\n");
    }

    fn what_cannot_be_masked_is_denied_with_a_warning(world: &World) {
        let open = |name: &str, mut entry: Value| {
            (entry["name"], entry["mode"]) = (name.into(), "mask".into());
            let mut options = with_masks(json!({"envVars": [entry]}));
            options["env"] = json!({name: TOKEN});
            options
        };
        for (name, entry, warning, value) in [
            ("AWS_SECRET_ACCESS_KEY", json!({}), "SigV4", ""),
            ("JWT", json!({"decode": "jwt", "maskClaims": ["sub"]}), "JWT", ""),
            ("KEY", json!({"injectHost": ["api.example.test"]}), "unknown field", ""),
            ("KEY", json!({"injectHosts": ["*"]}), "names no host", ""),
            ("KEY", json!({"extract": "no group"}), "no group", ""),
            ("KEY", json!({"extract": "^(..)"}), "shorter than", ""),
            (
                "KEY",
                json!({"extract": "(absent)", "onExtractNoMatch": "deny"}),
                "matches nothing",
                "",
            ),
            ("KEY", json!({"extract": "(absent)"}), "left as it is", TOKEN),
            (
                "KEY",
                json!({"extract": "/(.*)", "injectHosts": "x.test"}),
                "not in allowedDomains",
                "Made-Up+Token/masked",
            ),
        ] {
            let cell = world.cell_with(open(name, entry));
            assert_has(warnings(&cell), warning);
            let seen = cell.sh(&format!("printf %s \"${name}\""));
            assert!(seen.starts_with(value) && seen.is_empty() == value.is_empty(), "{seen}");
        }
        let server = world.server();
        let error = |options| server.error("cell/open", server.open_params(options)).to_string();
        assert_has(
            error(open("KEY", json!({"extract": "(absent)", "onExtractNoMatch": "error"}))),
            "cannot mask KEY",
        );
        let by_mistake = error(json!({"credentials": {"KEY": ["ghp_made0up0made0up0made0up"]}}));
        assert_has(
            error(json!({"credentials": {TOKEN: ["a.test"]}})),
            "each needs the name of a variable",
        );
        assert!(by_mistake.contains("needs the hosts") && !by_mistake.contains("made0up"));

        world.write(world.outside.join("private"), format!("first {TOKEN}"));
        world.sh("ln -s ../outside/private linked");
        let file = json!({"path": "linked", "mode": "mask", "extract": "(first)"});
        let misspelt = json!({"path": "linkde", "mode": "mask"});
        let cell = world.cell_with(with_masks(json!({"files": [file, misspelt]})));
        assert_has(warnings(&cell), "it is a link");
        assert_has(warnings(&cell), "work/linkde: it does not exist");
        cell.bash("cat linked").fails("linked");
    }
);
