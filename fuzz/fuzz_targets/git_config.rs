//! Any bytes as git's config, or as a rebase's todo: judging them never panics, and what was read means
//! the same when it is written out plainly.

#![no_main]

use libfuzzer_sys::fuzz_target;
use toolcell_policy::{
    GitEntry, is_harmless_git_change, is_harmless_sequencer_options, parse_git_config,
    parse_git_entries, rebase_todo_for_host,
};

fn quoted(text: &[u8]) -> Vec<u8> {
    let escaped = text.iter().flat_map(|&byte| match byte {
        b'\\' | b'"' => vec![b'\\', byte],
        b'\n' => b"\\n".into(),
        _ => vec![byte],
    });
    [b'"'].into_iter().chain(escaped).chain([b'"']).collect()
}

fn written_out(entry: &GitEntry) -> Vec<u8> {
    let header = match entry.parts() {
        (b"", None, _) => Vec::new(),
        (section, None, _) => [b"[", section, b"]\n"].concat(),
        (section, Some(inner), _) => [b"[", section, b" ", &quoted(inner), b"]\n"].concat(),
    };
    let value = entry.value.as_deref().map(|value| [b"=", &quoted(value)[..]].concat());
    [&header[..], entry.parts().2, &value.unwrap_or_default(), b"\n"].concat()
}

fuzz_target!(|bytes: &[u8]| {
    let todo = rebase_todo_for_host(b"", bytes);
    assert_eq!(rebase_todo_for_host(b"", &todo), todo);
    is_harmless_sequencer_options(bytes);

    let Some(entries) = parse_git_entries(bytes) else {
        return assert!(!is_harmless_git_change(bytes, bytes, |_| true));
    };
    assert_eq!(parse_git_config(bytes).map(|settings| settings.len()), Some(entries.len()));
    let plain: Vec<u8> = entries.iter().flat_map(written_out).collect();
    assert_eq!(parse_git_entries(&plain).as_ref(), Some(&entries));
    assert!(is_harmless_git_change(bytes, &plain, |_| false));
    // Whatever names a script is no harmless addition.
    if entries.iter().any(|entry| !entry.scripts().is_empty()) {
        assert!(!is_harmless_git_change(b"", bytes, |_| true));
    }
});
