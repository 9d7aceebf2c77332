//! Our reading of generated config files against git's own.

use std::process::Command;

use fastrand::Rng;
use toolcell_policy::parse_git_entries;

const HEADERS: &[&[u8]] = &[
    b"[core]", b"[Core]", b"[color.diff]", b"[branch.Main]", b"[remote \"a.B\"]", b"[a.b \"c\"]",
    b"[a \t \"q\\\"\\\\\\x]\"]", b"[a \"\"]", b"[ \"a\"]", b"[a \"\xe9\"]", b"[.]", b"[a-1]",
    b"[a\r\"b\"]",
];
const KEYS: &[&[u8]] = &[b"key", b"hooksPath", b"A-1", b"\tkey", b"  x"];
const PIECES: &[&[u8]] = &[
    b"a", b"b/c", b" ", b"  ", b"\t", b"\"\"", b"\" x \"", b"\"#;\"", b"\\n", b"\\t", b"\\b",
    b"\\\\", b"\\\"", b"\\\n", b"\\\r\n", b"\r", b"\xe9", b"\xc3\xa9", b"\xc2\xa0", b"\x0b",
    b"\x0c", b"=", b"[x]", b" # c", b";c\\",
];
const ENDS: &[&[u8]] = &[b"\n", b"\n", b"\n", b"\r\n", b" \n", b"\n\n", b"\n# comment \\\n"];
const DAMAGE: &[u8] = b"[]\"\\=#; \t\r\n.-_1a\xef\xbb";

fn generate(random: &mut Rng) -> Vec<u8> {
    let mut file = Vec::from(if random.u8(..8) == 0 { &b"\xef\xbb\xbf"[..] } else { b"" });
    let add = |file: &mut Vec<u8>, random: &mut Rng, choices: &[&[u8]]| {
        file.extend(*random.choice(choices).unwrap());
    };
    for line in 0..random.usize(1..6) {
        if random.u8(..20) < if line == 0 { 19 } else { 6 } {
            add(&mut file, random, HEADERS);
            add(&mut file, random, &[b"\n", b"\n", b" ", b""]);
        }
        add(&mut file, random, KEYS);
        if random.u8(..8) > 0 {
            add(&mut file, random, &[b"=", b" = ", b"\t=\t"]);
            (0..random.u8(..6)).for_each(|_| add(&mut file, random, PIECES));
        }
        add(&mut file, random, ENDS);
    }
    match random.u8(..6) {
        0 => file.insert(random.usize(..=file.len()), *random.choice(DAMAGE).unwrap()),
        1 => drop(file.remove(random.usize(..file.len()))),
        2 => file.truncate(random.usize(..file.len())),
        _ => {}
    }
    file
}

#[test]
fn generated_files_read_as_git_reads_them() {
    let scratch = tempfile::tempdir().unwrap();
    let read_by_git = |file: &[u8]| {
        std::fs::write(scratch.path().join("config"), file).unwrap();
        let mut git = Command::new("git");
        git.args(["config", "--file", "config", "--list", "-z"]).current_dir(scratch.path());
        let output = git.env("HOME", scratch.path()).output().unwrap();
        output.status.success().then_some(output.stdout)
    };
    // Before 2.45, git makes a space of any white space inside a value.
    let keeps_tabs = read_by_git(b"[a]b=c\td").unwrap().contains(&b'\t');
    let shown = |listing: Vec<u8>| {
        let is_levelled = |byte: u8| !keeps_tabs && b"\t\r".contains(&byte);
        let levelled: Vec<u8> =
            listing.into_iter().map(|byte| if is_levelled(byte) { b' ' } else { byte }).collect();
        levelled.escape_ascii().to_string()
    };
    let (mut random, mut accepted) = (Rng::with_seed(1), 0);
    for _ in 0..1500 {
        let file = generate(&mut random);
        let ours = parse_git_entries(&file).map(|entries| {
            let listed = entries.into_iter().map(|entry| match entry.value {
                Some(value) => [&entry.name[..], b"\n", &value, b"\0"].concat(),
                None => [&entry.name[..], b"\0"].concat(),
            });
            listed.collect::<Vec<_>>().concat()
        });
        accepted += usize::from(ours.is_some());
        assert_eq!(ours.map(shown), read_by_git(&file).map(shown), "{}", file.escape_ascii());
    }
    assert!((700..1450).contains(&accepted), "the files are too often right or wrong: {accepted}");
}

/// Of `git help --config`, in lower case and with `*` for a name. Most have a few harmless values.
const NEVER_FREELY_SET: [(&str, &str); 3] = [
    (
        "a program",
        "alias.* alias.*.command branch.*.mergeoptions browser.*.cmd browser.*.path core.alternaterefscommand
        core.askpass core.editor core.gitproxy core.pager core.sshcommand credential.helper credential.*.*
        diff.*.command diff.*.textconv diff.external diff.guitool diff.tool difftool.*.cmd difftool.*.path
        filter.*.clean filter.*.smudge gc.recentobjectshook gitcvs.dbdriver gpg.*.program gpg.program
        gpg.ssh.defaultkeycommand guitool.*.cmd help.browser hook.*.command hook.*.enabled hook.*.event
        imap.tunnel instaweb.browser instaweb.httpd interactive.difffilter man.*.cmd man.*.path man.viewer
        merge.guitool merge.tool mergetool.*.cmd mergetool.*.layout mergetool.*.path remote.*.receivepack
        remote.*.uploadpack remote.*.vcs sendemail.*.* sendemail.cccmd sendemail.headercmd sendemail.smtpserver
        sendemail.smtpserveroption sendemail.tocmd sequence.editor trailer.*.cmd trailer.*.command
        uploadpack.packobjectshook url.*.insteadof url.*.pushinsteadof web.browser",
    ),
    (
        "a file or folder",
        "blame.ignorerevsfile bundle.* bundle.*.* bundle.*.uri commit.template core.attributesfile
        core.excludesfile core.hookspath core.worktree diff.orderfile extensions.* feature.*
        format.outputdirectory format.signaturefile fsmonitor.socketdir gc.repackfilterto gitcvs.dbname
        gitcvs.logfile gpg.ssh.allowedsignersfile gpg.ssh.revocationfile help.htmlpath http.cookiefile
        http.pinnedpubkey http.proxysslcainfo http.proxysslcert http.proxysslkey http.sslcainfo
        http.sslcapath http.sslcert http.sslkey http.sslkeytype include.path includeif.*.path
        init.templatedir instaweb.modulepath mailmap.file sendemail.aliasesfile sendemail.mailmap.file
        sendemail.smtpsslcertpath sendemail.smtpsslclientcert sendemail.smtpsslclientkey submodule.*.gitdir
        trace2.eventtarget trace2.normaltarget trace2.perftarget",
    ),
    (
        "a server that would get the user's credentials",
        "http.*.* http.curloptresolve http.proxy imap.host promisor.acceptfromserver
        promisor.acceptfromserverurl remote.*.proxy sideband.*.*",
    ),
];

#[test]
fn every_key_that_git_documents_has_been_judged() {
    let output = |arguments: &[&str]| {
        String::from_utf8(Command::new("git").args(arguments).output().unwrap().stdout).unwrap()
    };
    let passes = |key: &str, value: &str| {
        let key = key.replace('*', "any");
        let ((section, _), (middle, name)) =
            (key.split_once('.').unwrap(), key.rsplit_once('.').unwrap());
        let subsection = middle.split_once('.').map(|(_, subsection)| format!(" {subsection:?}"));
        let text = format!("[{section}{}]\n{name} = {value:?}\n", subsection.unwrap_or_default());
        toolcell_policy::is_harmless_git_change(b"", text.as_bytes(), |_| false)
    };
    let listed: Vec<&str> =
        NEVER_FREELY_SET.iter().flat_map(|(_, keys)| keys.split_whitespace()).collect();
    assert_eq!(listed.iter().find(|key| passes(key, "./x") || passes(key, "sh x")), None);

    let usual = ["true", "sha1", "files", "--tags", "ssh", "warn", "auto", "never", "merge", "ort"];
    let keys = output(&["help", "--config"]);
    let keys = keys.lines().filter(|line| line.contains('.') && !line.contains(['\'', ':']));
    let keys = keys.map(|key| {
        let parts = key.split('.').map(|part| if part.starts_with('<') { "*" } else { part });
        parts.collect::<Vec<_>>().join(".").to_lowercase()
    });
    // git's own parser refuses a key with an underscore.
    let is_judged = |key: &String| {
        listed.contains(&key.as_str())
            || key.contains('_')
            || usual.iter().any(|value| passes(key, value))
    };
    let (judged, unjudged): (Vec<_>, Vec<_>) = keys.partition(is_judged);
    // The keys that a later git adds are refused until they are judged.
    let version: Vec<u32> = output(&["version"])
        .split([' ', '.'])
        .filter_map(|part| part.trim().parse().ok())
        .take(2)
        .collect();
    assert!(judged.len() > 500 && (unjudged.is_empty() || version > vec![2, 56]), "{unjudged:?}");
}
