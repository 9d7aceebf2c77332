//! One file's part of a patch, in the form that `git diff` writes.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

const CONTEXT_LINES: usize = 3;

/// A file as git sees it.
#[derive(PartialEq)]
pub(super) struct Blob {
    /// `0o100644`, `0o100755`, or `0o120000` for a link.
    pub mode: u32,
    pub bytes: Vec<u8>,
}

/// In quotes, with octal escapes, unless it is plain ASCII.
pub(super) fn quoted(prefix: &str, path: &Path) -> String {
    let escape = |&byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", byte as char),
        b' '..=b'~' => (byte as char).into(),
        _ => format!("\\{byte:03o}"),
    };
    let name: String = path.as_os_str().as_bytes().iter().map(escape).collect();
    if name.contains('\\') { format!("\"{prefix}{name}\"") } else { format!("{prefix}{name}") }
}

pub(super) fn write(
    output: &mut dyn Write,
    path: &Path,
    old: Option<&Blob>,
    new: Option<&Blob>,
) -> io::Result<()> {
    let is_link = |blob: &Blob| blob.mode == 0o120_000;
    if old == new {
        return Ok(());
    } else if old.zip(new).is_some_and(|(old, new)| is_link(old) != is_link(new)) {
        return write(output, path, old, None).and_then(|()| write(output, path, None, new));
    }
    let (a, b) = (quoted("a/", path), quoted("b/", path));
    writeln!(output, "diff --git {a} {b}")?;
    match (old.map(|old| old.mode), new.map(|new| new.mode)) {
        (None, Some(mode)) => writeln!(output, "new file mode {mode:o}")?,
        (Some(mode), None) => writeln!(output, "deleted file mode {mode:o}")?,
        (Some(old), Some(new)) if old != new => {
            writeln!(output, "old mode {old:o}\nnew mode {new:o}")?;
        }
        _ => {}
    }
    let [old_lines, new_lines] = [old, new].map(|blob| {
        Vec::from_iter(
            blob.iter().flat_map(|blob| blob.bytes.split_inclusive(|&byte| byte == b'\n')),
        )
    });
    if old_lines == new_lines {
        return Ok(());
    }
    // The tab ends a name that has spaces.
    let end = if a.contains(' ') { "\t" } else { "" };
    let name =
        |blob: Option<&Blob>, name| blob.map_or("/dev/null".into(), |_| format!("{name}{end}"));
    writeln!(output, "--- {}\n+++ {}", name(old, a), name(new, b))?;
    write_hunks(output, &old_lines, &new_lines)
}

fn write_hunks(output: &mut dyn Write, old: &[&[u8]], new: &[&[u8]]) -> io::Result<()> {
    let deadline = Some(Instant::now() + Duration::from_secs(2));
    let edits = similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, deadline);
    for hunk in similar::group_diff_ops(edits, CONTEXT_LINES) {
        let span = |range_of: fn(&similar::DiffOp) -> std::ops::Range<usize>| {
            let (start, count) =
                (range_of(&hunk[0]).start, hunk.iter().map(|it| range_of(it).len()).sum::<usize>());
            format!("{},{count}", start + usize::from(count > 0))
        };
        writeln!(output, "@@ -{} +{} @@", span(|it| it.old_range()), span(|it| it.new_range()))?;
        for (tag, gone, added) in hunk.iter().map(similar::DiffOp::as_tag_tuple) {
            let (sign, added) = if tag == DiffTag::Equal { (b" ", 0..0) } else { (b"-", added) };
            let lines = old[gone]
                .iter()
                .map(|line| (sign, line))
                .chain(new[added].iter().map(|line| (b"+", line)));
            for (sign, line) in lines {
                output.write_all(&[sign, *line].concat())?;
                if !line.ends_with(b"\n") {
                    output.write_all(b"\n\\ No newline at end of file\n")?;
                }
            }
        }
    }
    Ok(())
}
