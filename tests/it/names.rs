//! Names and plain TCP, for programs that know no proxy, against real servers.

use crate::network::allowing;
use crate::support::*;

/// Prints the greeting of a `count` server of `peer.go`, or the name of the error.
fn greeting(host: &str, port: u16) -> String {
    python(&format!(
        "import socket
try: print(socket.create_connection(('{host}', {port}), timeout=30).recv(5).decode())
except OSError as error: print(type(error).__name__)"
    ))
}

/// Starts OpenSSH with a bare repository, and an agent that holds the only key. Returns its socket.
fn start_git_host(world: &World, net: &Internet) -> String {
    let (dir, socket) = (net.dir.display(), net.dir.join("agent").display().to_string());
    let libexec = net.programs.join("libexec").display().to_string();
    net.sh(&format!(
        "mkdir -m 700 ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id_ed25519; cd {dir}
         ssh-keygen -qt ed25519 -N '' -f host_key; git init -q --bare -b main repo.git
         echo git.example.test $(cat host_key.pub) >~/.ssh/known_hosts"
    ));
    let options = format!(
        "-h {dir}/host_key -o AuthorizedKeysFile={}/.ssh/id_ed25519.pub -o StrictModes=no -o PidFile=none \
         -o SshdSessionPath={libexec}/sshd-session -o SshdAuthPath={libexec}/sshd-auth -o PerSourcePenalties=no",
        world.home.display()
    );
    net.serve(&format!("exec $(which sshd) -De -f /dev/null {options}"), 22);
    let mut agent = net.command("ssh-agent");
    agent.args(["-Da", &socket]);
    net.keep(agent);
    eventually("the agent listens", || world.exists(&socket));
    net.sh(&format!("SSH_AUTH_SOCK={socket} ssh-add -q ~/.ssh/id_ed25519"));
    socket
}

in_both_isolations!(
    #[needs(Namespaces, Network, Ssh)]
    fn git_pushes_and_signs_over_ssh_and_the_key_stays_outside(world: &World, host: Host) {
        let net = Internet::start(world);
        let server = net.server(&[("SSH_AUTH_SOCK", &start_git_host(world, &net))]);
        world.git_init();
        world.sh("git config --global gpg.format ssh; git config --global commit.gpgsign true
             git config --global user.signingkey '~/.ssh/id_ed25519.pub'
             git remote add origin git@git.example.test:repo.git");
        let push = "git commit -q --allow-empty -m signed && git push -q origin main";
        let with_agent = |mut options: Value| {
            options["ssh_agent"] = true.into();
            host.open(&server, options)
        };
        let cell = with_agent(allowing(&["git.example.test:22"]));
        assert!(!cell.opened["warnings"].to_string().contains("sign"));
        cell.sh(push);
        assert_has(net.sh("git -C ../outside/net/repo.git cat-file commit main"), "SSH SIGNATURE");
        cell.bash("cat ~/.ssh/id_ed25519").fails("No such file");
        cell.set_mode("plan");
        cell.bash("git ls-remote origin").fails("closed in plan mode");

        with_agent(allowing(&["other.example.test"])).bash(push).fails("unlisted host");
        let without_agent = host.open(&server, allowing(&["git.example.test"]));
        without_agent
            .bash("ssh -o StrictHostKeyChecking=no git@git.example.test true")
            .fails("Permission denied");
        let warns = without_agent.opened["warnings"].to_string().contains("no resolver");
        assert_eq!(warns, host == Host::Landlock);
    }
);

as_both!(
    #[needs(Namespaces, Network, Node)]
    fn real_clients_reach_real_servers_by_name(world: &World) {
        let net = Internet::start(world);
        net.serve("exec redis-server --protected-mode no --save ''", 6379);
        net.serve(
            "initdb -NA trust -D db && echo 'host all all all trust' >>db/pg_hba.conf && exec postgres -D db -h '*' -k ''",
            5432,
        );
        let psql = "psql -h db.example.test -U git postgres -Atc 'select 6 * 7'";
        net.sh(&format!("for _ in $(seq 300); do {psql} && exit; sleep 0.1; done; false"));
        let node = r#"node -e 'net.connect(7, "api.example.test").once("data", it => (console.log(`${it}`.trim()), process.exit()))'"#;
        let clients = format!(
            "{psql}; redis-cli -h db.example.test ping; {node}; peer get https://api.example.test/ none"
        );
        world.write("clients", clients);
        let outside = net.sh("bash clients");
        assert_eq!(outside, "42\nPONG\nready\nHTTP/2.0 done \n");
        let run =
            format!("{} run --allow-read {}", world.installed_binary(), net.programs.display());
        for writes in ["brokered", "direct"] {
            let flags =
                format!("--writes {writes} --allow-domain db.example.test,api.example.test");
            assert_eq!(net.sh(&format!("{run} {flags} -- bash clients")), outside);
        }
        let refused = net
            .sh(&format!("{run} --allow-domain db.example.test:6379 -- bash clients 2>&1; true"));
        for part in
            ["PONG", "Refused to connect to db.example.test:5432", "connect to api.example.test:"]
        {
            assert_has(&refused, part);
        }
    }

    #[needs(Namespaces, Network)]
    fn another_name_port_or_address_is_a_denial_and_no_query_leaves(world: &World) {
        let net = Internet::start(world);
        let cell = net.cell(Host::Namespaces, allowing(&["api.example.test:7", "*.wild.test"]));
        assert_eq!(cell.sh(&greeting("API.example.test.", 7)), "ready\n");
        for (host, port, error, target) in [
            ("other.example.test", 7, "gaierror", "other.example.test"),
            ("secret.data.test", 7, "gaierror", "secret.data.test"),
            ("api.example.test", 80, "PermissionError", "api.example.test:80"),
            (ADDRESS, 7, "PermissionError", "203.0.113.7:7"),
        ] {
            let reply = cell.bash(&greeting(host, port));
            let denial = ["action", "target"].map(|name| reply["denials"][0][name].as_str());
            assert_eq!((reply.stdout().trim(), denial), (error, [Some("connect"), Some(target)]));
        }
        let datagrams =
            format!("echo data >/dev/udp/{ADDRESS}/53; echo data >/dev/udp/api.example.test/53");
        assert_has(cell.sh(&format!("{datagrams}; getent hosts secret.wild.test")), "198.18.");
        assert_eq!(net.requests(), "");
        net.sh("getent hosts secret.data.test; true");
        assert_has(net.requests(), "secret");

        let by_address = net.cell(Host::Namespaces, allowing(&["203.0.113.7:7"]));
        assert_eq!(by_address.sh(&greeting(ADDRESS, 7)), "ready\n");
        let closed = net.cell(Host::Namespaces, json!({}));
        assert_has(
            closed.bash(&greeting("db.data.test", 7)).text(),
            "--allow-domain db.data.test.",
        );
        assert_eq!(closed.bash("getent hosts $HOSTNAME").ok()["denials"], json!([]));
    }

    #[needs(Namespaces, Network)]
    fn an_unlisted_name_is_asked_about_when_it_is_connected_to(world: &World) {
        let net = Internet::start(world);
        let cell = net.cell(Host::Namespaces, json!({"approvals": true}));
        let twice = json!({"command": format!("{0}\n{0}", greeting("db.example.test", 7))});
        let call = cell.start_call("Bash", twice.clone());
        let question = cell.question();
        assert_eq!(question["params"]["target"], "db.example.test:7");
        cell.answer(&question, json!({"decision": "deny"}));
        assert_eq!(cell.finish_call(call).stdout(), "PermissionError\n".repeat(2));
        let allowed = cell.call_answering("Bash", twice, json!({"decision": "allow"}));
        assert_eq!(allowed.stdout(), "ready\n".repeat(2));
    }

    #[needs(Namespaces, Network)]
    fn connections_behave_as_they_do_outside(world: &World) {
        let net = Internet::start(world);
        world.write(
            "client.py",
            "import asyncio, signal, socket
host = 'api.example.test'
# The server speaks first, holds the sender back, and answers a half-closed connection.
connection = socket.create_connection((host, 7))
replies = connection.makefile()
print(replies.readline())
connection.sendall(bytes(40 << 20))
connection.shutdown(socket.SHUT_WR)
print(replies.read())
# A server of our own on the same port is another one.
with socket.create_server(('127.0.0.1', 6000)):
    print(socket.socket().connect_ex((host, 6000)))
mapped = socket.socket(socket.AF_INET6)
mapped.connect(('::ffff:' + socket.gethostbyname(host), 7))
print(mapped.recv(5), mapped.connect_ex(('::ffff:' + socket.gethostbyname(host), 7)))
async def greeting():
    return await (await asyncio.open_connection(host, 7))[0].readline()
async def many():
    print(set(await asyncio.gather(*(greeting() for _ in range(100)))))
asyncio.run(many())
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
print({socket.create_connection((host, 7)).recv(5) for _ in range(50)})
signal.setitimer(signal.ITIMER_REAL, 0)",
        );
        let reply = net
            .cell(Host::Namespaces, allowing(&["*.example.test"]))
            .bash("python3 client.py")
            .ok();
        assert_eq!(reply.stdout(), net.sh("python3 client.py"));
        assert_has(reply.text(), "cannot reach api.example.test:6000: Connection refused");
    }

    #[needs(Namespaces, Network)]
    fn plan_mode_closes_names_and_cuts_direct_connections(world: &World) {
        let net = Internet::start(world);
        let cell = net.cell(Host::Namespaces, allowing(&["api.example.test"]));
        let address = cell.sh("getent hosts api.example.test | cut -d' ' -f1");
        let job = cell.job("cat </dev/tcp/api.example.test/7");
        let output = cell.request("job/output", json!({"job_id": job, "wait_ms": 60000}));
        assert_has(output.to_string(), "ready");
        cell.set_mode("plan");
        for host in ["api.example.test", address.trim()] {
            let reply = cell.bash(&greeting(host, 7));
            assert!(
                reply.text().contains("closed in plan mode") && !reply.stdout().contains("ready")
            );
        }
        cell.set_mode("default");
        cell.server.receive(|message| message["method"] == "job/exited");
        assert_eq!(cell.sh(&greeting(address.trim(), 7)), "ready\n");
    }
);
