//! Ports, sockets, devices and variables, granted one by one.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixListener;

use crate::support::*;

as_both!(
    #[needs(Curl, Namespaces, OpenSsl)]
    fn a_host_port_is_reached_and_no_other(world: &World) {
        let site = Site::start(world);
        for options in [
            json!({"host_ports": [site.port]}),
            json!({"settings": {"toolcell": {"hostPorts": [site.port]}}}),
        ] {
            let cell = world.cell_with(options);
            assert_eq!(cell.sh(&format!("curl -s {}", site.url("/hello"))), "hello");
            cell.bash(&format!("echo >/dev/tcp/127.0.0.1/{}", site.tls_port))
                .fails("Connection refused");
        }
        assert_eq!(
            world.sh(&format!(
                "{} run --host-port {} curl -s {}",
                world.installed_binary(),
                site.port,
                site.url("/hello")
            )),
            "hello"
        );
    }

    #[needs(Curl)]
    fn a_published_port_is_reached_and_no_other(world: &World) {
        let (published, private) = (free_port(), free_port());
        let cell = world.cell_with(json!({"publish_ports": [published]}));
        world.write("page", "hello");
        for port in [published, private] {
            cell.job(&format!("python3 -m http.server -b 127.0.0.1 {port}"));
            eventually("it listens", || {
                cell.bash(&format!("curl -s localhost:{port}"))["is_error"] == false
            });
        }
        let (mut stream, mut reply) =
            (TcpStream::connect(("127.0.0.1", published)).unwrap(), String::new());
        stream.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        assert!(reply.ends_with("hello"));
        assert!(TcpStream::connect(("127.0.0.1", private)).is_err());
        cell.request("cell/close", json!({}));
        cell.server.open(json!({"publish_ports": [published]}));
    }

    fn a_busy_port_and_a_missing_path_are_named(world: &World) {
        let (busy, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), world.server());
        let port = busy.local_addr().unwrap().port();
        let error = server.error("cell/open", server.open_params(json!({"publish_ports": [port]})));
        assert_eq!(error["data"]["kind"], "port_unavailable");
        assert_has(error.to_string(), &format!("port {port}: Address already in use"));
        for options in
            [json!({"host_ports": [0]}), json!({"host_ports": [port], "publish_ports": [port]})]
        {
            assert_eq!(
                server.error("cell/open", server.open_params(options))["data"]["kind"],
                "invalid_params"
            );
        }
        let settings = json!({"sandbox": {"network": {"allowUnixSockets": ["/no/such.sock"]}}, "toolcell": {"devices": ["/etc/passwd"]}});
        let warnings = server.open(json!({"settings": settings})).opened["warnings"].to_string();
        assert_has(&warnings, "/no/such.sock: No such file");
        assert_has(&warnings, "/etc/passwd: it is no character device");
    }

    fn one_socket_is_granted_but_not_to_plan_mode(world: &World) {
        let paths = [
            world.outside.join("docker.sock"),
            world.work.join("inside.sock"),
            world.outside.join("other.sock"),
        ];
        let _listeners =
            paths.each_ref().map(|path| (UnixListener::bind(path).unwrap(), world.own(path)));
        let settings = json!({"sandbox": {"network": {"allowUnixSockets": &paths[..2]}}, "permissions": {"deny": ["Read(.env)"]}});
        let cell = world.cell_with(json!({"settings": settings}));
        assert_has(cell.opened["warnings"].to_string(), "docker.sock can do anything on the host");
        let reached = || {
            paths.each_ref().map(|path| {
                cell.bash(&python(&format!(
                    "import socket; socket.socket(socket.AF_UNIX).connect({path:?})"
                )))["is_error"]
                    == false
            })
        };
        assert_eq!(reached(), [true, true, false]);
        cell.set_mode("plan");
        assert_eq!(reached(), [false; 3]);
        cell.set_mode("default");
        assert_eq!(reached(), [true, true, false]);
    }

    #[needs(Namespaces)]
    fn a_device_is_absent_until_it_is_granted(world: &World) {
        // A copy of /dev/zero under another name, in a mount namespace of the test's own.
        let run = |flags: &str| {
            world.on_host(&format!(
            "unshare --map-current-user --keep-caps --mount sh -c 'mount --rbind /dev ../outside; mount -t tmpfs none /dev; \
             for name in null zero full random urandom tty gpu; do touch /dev/$name; mount --bind ../outside/${{name%gpu}}$([ $name = gpu ] && echo zero) /dev/$name; done; \
             {} run {flags} -- sh -c \"head -c 2 /dev/gpu && echo >/dev/gpu && test -d /sys/class\"'",
            world.installed_binary()
        ))
        };
        assert_has(String::from_utf8_lossy(&run("").stderr), "No such file");
        let granted = run("--device /dev/gpu");
        assert!(granted.status.success() && granted.stdout == b"\0\0", "{granted:?}");
    }

    fn variables_pass_only_by_name_and_from_trusted_settings(world: &World) {
        world.write(".claude/settings.json", r#"{"toolcell": {"passEnv": ["TWO"]}}"#);
        let mut command = world.toolcell(&["serve"]);
        command.env("ONE", "1").env("TWO", "2");
        let cell = Server::start(command, &world.work)
            .open(json!({"settings": {"toolcell": {"passEnv": ["ONE", "UNSET"]}}}));
        assert_eq!(cell.sh("echo $ONE $TWO ${UNSET-unset}"), "1 unset\n");
    }
);
