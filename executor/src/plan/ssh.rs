//! Points ssh at the proxy, in a cell that has no resolver of its own.

use std::path::Path;

use toolcell_sandbox::{SHARE_DIR, Spec};

use super::Commands;
use super::environment::search_path;

fn quoted(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}

/// With scripts at the start of `PATH`, since ssh reads no variable, and no file of the cell's home.
pub(super) fn point_at_proxy(port: u16, spec: &mut Spec, commands: &mut Commands) {
    let share = spec.place(SHARE_DIR);
    let [bin, config, script] = ["bin", "ssh_config", "ssh-proxy"].map(|name| share.join(name));
    let proxy = format!("ProxyCommand {} {} %h %p {port}", quoted(&commands.bash), quoted(&script));
    let known_hosts = spec.home.join(".ssh/known_hosts");
    let text =
        format!("{proxy}\nUserKnownHostsFile {known_hosts:?}\nInclude /etc/ssh/ssh_config\n");
    let [config_name, option] = [&config, Path::new(&proxy)].map(quoted);
    spec.files.extend([(config, text.into()), (script, include_bytes!("ssh-proxy.bash").into())]);
    let dirs = search_path();
    for name in ["ssh", "scp", "sftp"] {
        let real = dirs.iter().map(|dir| dir.join(name)).find(|real| real.is_file());
        let Some(real) = real.as_deref().map(quoted) else { continue };
        // A later -F takes the place of ours.
        let wrapper = format!(
            "#!/bin/sh\ncase \" $*\" in *' -F'*) set -- -o {option} \"$@\" ;; esac\nexec {real} -F {config_name} \"$@\"\n"
        );
        spec.files.push((bin.join(name), wrapper.into()));
    }
    let path = commands.env.entry("PATH".into()).or_default();
    *path = [bin.as_os_str(), path].join(":".as_ref());
}
