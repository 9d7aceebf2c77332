//! Globs as a model writes them.

use std::os::unix::ffi::OsStrExt;

use toolcell_policy::path_from_text;

/// Several globs may be given, apart by spaces or commas, except inside braces and brackets.
pub(super) fn split(globs: &str) -> Vec<String> {
    let (mut all, mut glob) = (Vec::new(), String::new());
    let (mut braces, mut is_in_class) = (0_usize, false);
    let mut characters = globs.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => {
                glob.extend([character].into_iter().chain(characters.next()));
                continue;
            }
            '[' | ']' => is_in_class = character == '[',
            _ if is_in_class => {}
            '{' => braces += 1,
            '}' => braces = braces.saturating_sub(1),
            _ if braces == 0 && (character == ',' || character.is_whitespace()) => {
                all.push(std::mem::take(&mut glob));
                continue;
            }
            // As in `*.{ts, tsx}`.
            ' ' if glob.ends_with(',') => continue,
            _ => {}
        }
        glob.push(character);
    }
    all.push(glob);
    all.retain(|glob| !glob.is_empty());
    all
}

/// A glob is text, so a byte that was printed as `\xE9` can be matched only as any byte.
pub(super) fn with_wildcards_for_bytes(glob: &str) -> String {
    let path = path_from_text(glob);
    if path.to_str().is_some() {
        return glob.into();
    }
    let chunks = path.as_os_str().as_bytes().utf8_chunks();
    chunks.map(|chunk| chunk.valid().to_owned() + &"?".repeat(chunk.invalid().len())).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn globs_are_split_only_between_them() {
        for (globs, expected) in [
            ("*.{ts,tsx},*.md", &["*.{ts,tsx}", "*.md"][..]),
            (" *.md, *.{ts, tsx} !a,", &["*.md", "*.{ts,tsx}", "!a"]),
            ("{a,{b,c}},[, {]x,d", &["{a,{b,c}}", "[, {]x", "d"]),
            (r"a\ b\,c,{my dir,d}/*", &[r"a\ b\,c", "{my dir,d}/*"]),
        ] {
            assert_eq!(super::split(globs), expected);
        }
    }
}
