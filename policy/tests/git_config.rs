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
