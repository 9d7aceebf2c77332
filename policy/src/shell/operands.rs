//! The files that well-known commands name.

use super::Word;
use crate::files::Access;

pub(crate) struct Operand<'a> {
    pub access: Access,
    pub word: &'a Word,
}

fn split(arguments: &[Word]) -> (Vec<&str>, Vec<&Word>) {
    let end = arguments.iter().position(|word| word.text == "--").unwrap_or(arguments.len());
    let (options, mut files): (Vec<&Word>, Vec<&Word>) =
        arguments[..end].iter().partition(|word| word.text.starts_with('-'));
    files.extend(arguments.iter().skip(end + 1));
    (options.into_iter().map(|word| word.text.as_str()).collect(), files)
}

fn has_flag(options: &[&str], letters: &[char], long: &str) -> bool {
    options.iter().any(|option| {
        option.starts_with(long) || (!option.starts_with("--") && option.contains(letters))
    })
}

pub(crate) fn operands(words: &[Word]) -> Vec<Operand<'_>> {
    let Some((name, arguments)) = words.split_first() else { return Vec::new() };
    let (options, mut files) = split(arguments);
    let written_from = match name.program() {
        "cat" | "head" | "tail" => files.len(),
        "tee" | "mkdir" | "touch" | "rm" | "rmdir" | "mv" => 0,
        "cp" => files.len().saturating_sub(1),
        "sed" => {
            // The first is the script.
            files.drain(..files.len().min(1));
            if has_flag(&options, &['i'], "--in-place") { 0 } else { files.len() }
        }
        _ => return Vec::new(),
    };
    let access = |index| if index < written_from { Access::Read } else { Access::Write };
    let numbered = files.into_iter().enumerate();
    numbered.map(|(index, word)| Operand { access: access(index), word }).collect()
}

/// Whether `acceptEdits` covers the command, provided that it covers each of its [`operands`].
pub(crate) fn is_plain_file_command(words: &[Word]) -> bool {
    let Some((name, arguments)) = words.split_first() else { return false };
    let (options, files) = split(arguments);
    // An option that takes a value could name a file that we do not check.
    let only = |letters: &str| {
        options.iter().all(|option| option[1..].chars().all(|letter| letters.contains(letter)))
    };
    match name.text.as_str() {
        "touch" => options.is_empty() && files.iter().all(|file| file.is_fixed()),
        "mkdir" | "rmdir" => only("pv"),
        "rm" | "mv" | "cp" => only("rRfivnap"),
        "sed" => only("inEr") && files.first().is_some_and(|script| is_plain_substitution(script)),
        _ => false,
    }
}

/// Other sed commands, and the flags `e` and `w`, run programs or write files.
fn is_plain_substitution(script: &Word) -> bool {
    let after_s = script.text.strip_prefix('s').and_then(|rest| rest.chars().next());
    let Some(delimiter) = after_s.filter(|c| "/|#,@".contains(*c)) else {
        return false;
    };
    let unescaped = script.text.replace("\\\\", "").replace(&format!("\\{delimiter}"), "");
    let parts: Vec<&str> = unescaped.split(delimiter).collect();
    script.is_fixed()
        && !unescaped.contains('\n')
        && matches!(parts[..], ["s", _, _, flags] if flags.chars().all(|flag| "giI0123456789".contains(flag)))
}

/// What `rm` or `rmdir` would remove, and whether it would recurse.
pub(crate) fn removal_targets(words: &[Word]) -> Option<(Vec<&Word>, bool)> {
    let (_, arguments) =
        words.split_first().filter(|(name, _)| matches!(name.program(), "rm" | "rmdir"))?;
    let (options, files) = split(arguments);
    Some((files, has_flag(&options, &['r', 'R'], "--recursive")))
}
