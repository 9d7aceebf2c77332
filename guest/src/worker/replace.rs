//! One literal replacement in a file's bytes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::encoding::Codec;
use super::{Failure, MAX_EDIT_BYTES};
use crate::tool::Words;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(super) struct Replacement {
    /// The exact text to replace, without the line numbers that Read shows.
    pub old_string: String,
    /// The text to put in its place.
    pub new_string: String,
    /// Replace every occurrence. Otherwise there must be exactly one.
    pub replace_all: Option<bool>,
    /// For the API's editor: put `new_string` after this line instead.
    #[schemars(skip)]
    pub insert_line: Option<usize>,
}

/// Returns the new content and the number of places changed.
pub(super) fn apply(
    codec: Codec,
    bytes: &[u8],
    edit: &Replacement,
    words: &Words,
) -> Result<(Vec<u8>, usize), String> {
    let old = edit.old_string.replace("\r\n", "\n");
    let new = edit.new_string.replace("\r\n", "\n");
    if let Some(line) = edit.insert_line {
        return insert(codec, bytes, line, &new).map(|content| (content, 1));
    }
    if edit.old_string == edit.new_string {
        return Err(format!(
            "{} and {} are the same, so there is nothing to change.",
            words.old, words.new
        ));
    }
    if old == new {
        return Err(format!(
            "{} and {} differ only in line endings, which an edit keeps. Use sed in Bash to change them.",
            words.old, words.new
        ));
    }
    let text = codec.text(bytes);
    let starts = find(&text, &old, edit.replace_all == Some(true), words)?;
    if (bytes.len() + starts.len().saturating_mul(new.len().saturating_sub(old.len()))) as u64
        > MAX_EDIT_BYTES
    {
        return Err("The result would be larger than 64 MiB. Use sed or a script in Bash.".into());
    }

    // Only what differs is rewritten, so the lines given as context keep their bytes.
    let (prefix, suffix) = common_ends(&old, &new);
    let inserted = &new[prefix..new.len() - suffix];
    let encode = |text: &str| {
        codec.encode(text).map_err(|missing| {
            format!("The file is encoded as {}, which has no {missing:?}. Use an escape, or convert the file with iconv.", codec.name())
        })
    };
    let with_lf = encode(inserted)?;
    let with_crlf = encode(&inserted.replace('\n', "\r\n"))?;
    let crlf = encode("\r\n")?;

    let bounds: Vec<usize> =
        starts.iter().flat_map(|start| [start + prefix, start + old.len() - suffix]).collect();
    let line_ends =
        codec.byte_offsets(bytes, &nearest_line_ends(&text, bounds.iter().step_by(2).copied()));
    let mut result = Vec::with_capacity(bytes.len());
    let mut copied = 0;
    for (&[start, end], line_end) in
        codec.byte_offsets(bytes, &bounds).as_chunks().0.iter().zip(line_ends)
    {
        // New lines end as the line they are put into does.
        let has_crlf = bytes[line_end..].starts_with(&crlf)
            || (line_end == bytes.len() && edit.new_string.contains("\r\n"));
        result.extend(&bytes[copied..start]);
        result.extend(if has_crlf { &with_crlf } else { &with_lf });
        copied = end;
    }
    result.extend(&bytes[copied..]);
    Ok((result, starts.len()))
}

/// Puts `new` after line `line`, as whole lines that end as the file's first does.
fn insert(codec: Codec, bytes: &[u8], line: usize, new: &str) -> Result<Vec<u8>, String> {
    let text = codec.text(bytes);
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    let above = lines.get(..line).ok_or_else(|| {
        format!("insert_line must be from 0 to {}, the number of lines.", lines.len())
    })?;
    let mut new = if above.last().is_some_and(|last| !last.ends_with('\n')) {
        format!("\n{new}")
    } else {
        format!("{}\n", new.strip_suffix('\n').unwrap_or(new))
    };
    let offset_of = |position| codec.byte_offsets(bytes, &[position])[0];
    let first_end = text.find('\n').zip(codec.encode("\r\n").ok());
    if first_end.is_some_and(|(end, crlf)| bytes[offset_of(end)..].starts_with(&crlf)) {
        new = new.replace('\n', "\r\n");
    }
    let new = codec.encode(&new).map_err(|missing| {
        format!("The file is encoded as {}, which has no {missing:?}.", codec.name())
    })?;
    let (start, rest) = bytes.split_at(offset_of(above.iter().map(|line| line.len()).sum()));
    Ok([start, &new, rest].concat())
}

/// For each ascending position, the newline that ends its line, or else the last one of the text.
fn nearest_line_ends(text: &str, positions: impl Iterator<Item = usize>) -> Vec<usize> {
    let last = text.rfind('\n').unwrap_or(text.len());
    let mut newlines = text.match_indices('\n').map(|(at, _)| at).peekable();
    let nearest = |position| {
        while newlines.next_if(|&at| at < position).is_some() {}
        newlines.peek().copied().unwrap_or(last)
    };
    positions.map(nearest).collect()
}

/// The lengths of the start and of the end that both texts share, without overlap.
fn common_ends(old: &str, new: &str) -> (usize, usize) {
    fn shared(old: impl Iterator<Item = char>, new: impl Iterator<Item = char>) -> usize {
        old.zip(new).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
    }
    let prefix = shared(old.chars(), new.chars());
    (prefix, shared(old[prefix..].chars().rev(), new[prefix..].chars().rev()))
}

fn find(text: &str, old: &str, all: bool, words: &Words) -> Result<Vec<usize>, String> {
    if old.is_empty() && !text.is_empty() {
        return Err(format!(
            "{} is empty, but the file is not. Give the text to replace, or use {}.",
            words.old, words.write
        ));
    }
    let starts: Vec<usize> = text.match_indices(old).map(|(start, _)| start).collect();
    let line_of = |offset: usize| text[..offset].matches('\n').count() + 1;
    match starts.len() {
        0 => Err(explain_miss(text, old, line_of, words)),
        count if count > 1 && !all => {
            let lines: Vec<String> =
                starts.iter().take(10).map(|&start| line_of(start).to_string()).collect();
            Err(format!(
                "{} occurs {count} times (lines {}). Add surrounding text to make it unique{}.",
                words.old,
                lines.join(", "),
                words.or_replace_all
            ))
        }
        _ => Ok(starts),
    }
}

fn explain_miss(text: &str, old: &str, line_of: impl Fn(usize) -> usize, words: &Words) -> String {
    let squeeze = |text: &str| text.split_whitespace().collect::<String>();
    let (squeezed_text, squeezed_old) = (squeeze(text), squeeze(old));
    let near_miss =
        squeezed_text.find(&squeezed_old).filter(|_| !squeezed_old.is_empty()).and_then(|at| {
            let visible_before = squeezed_text[..at].chars().count();
            text.char_indices()
                .filter(|(_, character)| !character.is_whitespace())
                .nth(visible_before)
        });
    match near_miss {
        Some((offset, _)) => format!(
            "{} was not found, but the text at line {} differs from it only in whitespace (tabs, spaces or line \
             breaks). {} that part again and copy it exactly.",
            words.old,
            line_of(offset),
            words.read
        ),
        None => format!(
            "{} was not found. {} the file again and copy the text exactly, without line numbers.",
            words.old, words.read
        ),
    }
}

/// Applies `edits` in order. If one fails, the error says which.
pub(super) fn apply_all(
    codec: Codec,
    bytes: &[u8],
    edits: &[Replacement],
    words: &Words,
) -> Result<(Vec<u8>, usize), Failure> {
    let (mut content, mut replacements) = (bytes.to_vec(), 0);
    for (number, edit) in (1..).zip(edits) {
        let explain = |why| match edits.len() {
            1 => why,
            total => format!("Edit {number} of {total} failed, so the file is unchanged: {why}"),
        };
        let (edited, count) =
            apply(codec, &content, edit, words).map_err(explain).map_err(Failure::Other)?;
        content = edited;
        replacements += count;
    }
    Ok((content, replacements))
}
