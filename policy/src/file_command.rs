//! The files that `rm`, `rmdir`, `mv` or `chmod` is about to change.

use std::ffi::{OsStr, OsString};
use std::path::Path;

/// Each program, with its options that take no value and lead to no other file.
const PROGRAMS: [(&str, &str, &str); 4] = [
    ("rm", "rRfdviI", "--recursive --force --dir --verbose --one-file-system"),
    ("rmdir", "v", "--ignore-fail-on-non-empty --verbose"),
    ("mv", "fnviuT", "--force --no-clobber --verbose --no-target-directory"),
    ("chmod", "Rfvc", "--recursive --silent --quiet --verbose --changes"),
];

pub(crate) fn programs() -> impl Iterator<Item = &'static str> {
    PROGRAMS.into_iter().map(|(name, ..)| name)
}

/// One of these four programs, with all that it was told to change.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileCommand<'a> {
    /// As they were typed.
    pub operands: Vec<&'a Path>,
    /// Whether it can reach through an operand that is a symbolic link.
    pub follows_links: bool,
}

impl<'a> FileCommand<'a> {
    /// `None` for any other program, and for an option that is not known to be plain.
    pub fn parse(program: &OsStr, arguments: &'a [OsString]) -> Option<Self> {
        let program = Path::new(program).file_name()?;
        let (name, letters, words) = PROGRAMS.into_iter().find(|(name, ..)| program == *name)?;
        let (mut operands, mut lacks_mode) = (Vec::new(), name == "chmod");
        let mut arguments = arguments.iter();
        while let Some(argument) = arguments.next() {
            let is_made_of =
                |letters: &str, text: &str| text.chars().all(|letter| letters.contains(letter));
            match argument.to_string_lossy().strip_prefix('-').filter(|rest| !rest.is_empty()) {
                Some("-") => operands.extend(arguments.by_ref().map(Path::new)),
                Some(_) if words.split(' ').any(|word| argument == word) => {}
                Some(flags) if is_made_of(letters, flags) => {}
                // As in `chmod -w file`.
                Some(mode) if name == "chmod" && is_made_of("rwxXst", mode) => lacks_mode = false,
                Some(_) => return None,
                // With POSIXLY_CORRECT, what looks like an option from here on is a file.
                None => {
                    operands.push(Path::new(argument));
                    operands.extend(arguments.by_ref().map(Path::new));
                    if operands.iter().skip(1).any(|word| word.to_string_lossy().starts_with('-')) {
                        return None;
                    }
                }
            }
        }
        operands.drain(..usize::from(lacks_mode).min(operands.len()));
        Some(Self { operands, follows_links: matches!(name, "mv" | "chmod") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operand_is_found_or_the_command_is_not_known() {
        for (line, expected) in [
            ("/bin/rm -rf a b", Some("a b")),
            ("rm --force -- -r a", Some("-r a")),
            ("rm -f", Some("")),
            ("chmod -R u+w a", Some("a")),
            ("chmod -w a b", Some("a b")),
            ("mv -f a b", Some("a b")),
            ("mv -t a b", None),
            ("mv a --target-directory=b", None),
            ("chmod a -w", None),
            ("chmod --reference=a b", None),
            ("chmod -RL 777 a", None),
            ("rmdir -p a/b", None),
            ("cp a b", None),
        ] {
            let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
            let found = FileCommand::parse(&words[0], &words[1..]).map(|command| {
                command
                    .operands
                    .iter()
                    .map(|path| path.to_str().unwrap())
                    .collect::<Vec<_>>()
                    .join(" ")
            });
            assert_eq!(found.as_deref(), expected, "{line}");
        }
    }
}
