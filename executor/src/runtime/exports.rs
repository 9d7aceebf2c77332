//! Parses the output of bash's `export -p`, the one way to list variables without a second process.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use crate::plan::Environment;

pub(super) fn is_name(name: &[u8]) -> bool {
    name.first().is_some_and(|first| !first.is_ascii_digit())
        && name.iter().all(|&byte| byte == b'_' || byte.is_ascii_alphanumeric())
}

/// The exported variables that have a value, or `None` if the listing is not bash's.
pub(super) fn parse(mut rest: &[u8]) -> Option<Environment> {
    let mut env = Environment::new();
    while !rest.is_empty() {
        // `declare -x NAME`, or `export NAME` in POSIX mode.
        let head = take_until(&mut rest, b"=\n")?;
        let name = head.rsplit(|&byte| byte == b' ').next()?;
        if let Some(value) = rest.strip_prefix(b"=") {
            rest = value;
            let is_array = rest.starts_with(b"(");
            let value = take_value(&mut rest)?;
            if !is_array && !value.contains(&0) {
                env.insert(OsString::from_vec(name.to_vec()), OsString::from_vec(value));
            }
        }
        rest = rest.strip_prefix(b"\n")?;
    }
    Some(env)
}

fn take_until<'a>(rest: &mut &'a [u8], stops: &[u8]) -> Option<&'a [u8]> {
    rest.split_off(..rest.iter().position(|byte| stops.contains(byte))?)
}

/// Reads up to the next newline that is outside quotes.
fn take_value(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let mut value = Vec::new();
    while *rest.first()? != b'\n' {
        match *rest.split_off_first()? {
            b'"' => take_quoted(rest, b'"', &mut value, |rest| rest.split_off_first().copied())?,
            b'$' if rest.starts_with(b"'") => {
                rest.split_off_first();
                take_quoted(rest, b'\'', &mut value, take_ansi_c_escape)?;
            }
            byte => value.push(byte),
        }
    }
    Some(value)
}

fn take_quoted(
    rest: &mut &[u8],
    quote: u8,
    value: &mut Vec<u8>,
    unescape: fn(&mut &[u8]) -> Option<u8>,
) -> Option<()> {
    loop {
        match *rest.split_off_first()? {
            b'\\' => value.push(unescape(rest)?),
            byte if byte == quote => return Some(()),
            byte => value.push(byte),
        }
    }
}

fn take_ansi_c_escape(rest: &mut &[u8]) -> Option<u8> {
    if rest.first()?.is_ascii_digit() {
        return u8::from_str_radix(std::str::from_utf8(rest.split_off(..3)?).ok()?, 8).ok();
    }
    Some(match *rest.split_off_first()? {
        b'a' => 0x07,
        b'b' => 0x08,
        b'E' | b'e' => 0x1b,
        b'f' => 0x0c,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'v' => 0x0b,
        byte => byte,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_quoting_of_old_and_new_bash() {
        let listing = b"declare -x OLD=\"a\nb \\\" \\$\"\ndeclare -rx NEW=$'a\\nb\\001\\''\ndeclare -x UNSET\n\
                        declare -ax LIST=([0]=\"x\ny\")\nexport POSIX=\"\"\n";
        let expected = [("NEW", "a\nb\u{1}'"), ("OLD", "a\nb \" $"), ("POSIX", "")];
        assert_eq!(
            parse(listing),
            Some(expected.map(|(name, value)| (name.into(), value.into())).into())
        );
    }

    #[test]
    fn a_torn_listing_is_refused() {
        assert_eq!(parse(b"declare -x A=\"unfinished\n"), None);
    }
}
