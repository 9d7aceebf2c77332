//! The ids of git's objects.

use sha1::{Digest, Sha1};
use sha2::Sha256;

/// Of 20 bytes, or of 32.
pub(crate) type Id = Vec<u8>;

/// The id of an object, by the hash that gives ids of this length.
pub(crate) fn id_of(kind: &str, content: &[u8], length: usize) -> Id {
    let head = format!("{kind} {}\0", content.len());
    if length == 20 {
        Sha1::new_with_prefix(head).chain_update(content).finalize().to_vec()
    } else {
        Sha256::new_with_prefix(head).chain_update(content).finalize().to_vec()
    }
}

/// The id that a line starts with.
pub(super) fn leading_id(line: &[u8]) -> Option<Id> {
    let digits = line.split(|byte| !byte.is_ascii_hexdigit()).next()?;
    hex::decode(digits).ok().filter(|id| matches!(id.len(), 20 | 32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_gits_in_both_hashes() {
        let sha1 = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391";
        let sha256 = "473a0f4c3be8a93681a267e3b1e9a7dcda1185436fe141f7749120a303721813";
        for digits in [sha1, sha256] {
            let line = format!("{digits} refs/heads/main\n");
            assert_eq!(leading_id(line.as_bytes()), Some(id_of("blob", b"", digits.len() / 2)));
        }
        assert_eq!(leading_id(&sha1.as_bytes()[2..]), None);
    }
}
