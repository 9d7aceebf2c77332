//! The variables with which Claude Code's users tune its tools.

use std::num::NonZeroU64;
use std::time::Duration;

use toolcell_guest::MAX_READ_BYTES;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_TIMEOUT: Duration = Duration::from_secs(600);
const BASH_OUTPUT_BYTES: u64 = 30_000;
/// Claude Code's own bound. The server holds this much of each running command.
const MAX_BASH_OUTPUT_BYTES: u64 = 150_000;
const READ_TOKENS: u64 = 25_000;
const BYTES_IN_A_TOKEN: u64 = 4;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tuning {
    pub default_timeout: Duration,
    pub max_timeout: Duration,
    /// Of a command's output, both streams together.
    pub bash_output_bytes: usize,
    /// Whether every command starts in the working directory.
    pub stays_in_workdir: bool,
    pub read_bytes: usize,
}

impl Tuning {
    /// Also returns a warning for each value that is passed over.
    pub fn from_variables(value_of: impl Fn(&str) -> Option<String>) -> (Self, Vec<String>) {
        let mut warnings = Vec::new();
        let mut number = |name: &str| {
            let value = value_of(name).filter(|value| !value.is_empty())?;
            let number = value.trim().parse().map(NonZeroU64::get).ok();
            let warning = || format!("{name} is ignored, since it is not a whole number above 0");
            warnings.extend(number.is_none().then(warning));
            number
        };
        let default = number("BASH_DEFAULT_TIMEOUT_MS").map(Duration::from_millis);
        let max = number("BASH_MAX_TIMEOUT_MS").map_or(MAX_TIMEOUT, Duration::from_millis);
        let default_timeout = default.unwrap_or(DEFAULT_TIMEOUT.min(max));
        let output = number("BASH_MAX_OUTPUT_LENGTH").unwrap_or(BASH_OUTPUT_BYTES);
        let tokens = number("CLAUDE_CODE_FILE_READ_MAX_OUTPUT_TOKENS").unwrap_or(READ_TOKENS);
        let is_on = |value: String| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase());
        let tuning = Self {
            default_timeout,
            max_timeout: max.max(default_timeout),
            bash_output_bytes: output.min(MAX_BASH_OUTPUT_BYTES) as usize,
            stays_in_workdir: value_of("CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR")
                .is_some_and(is_on),
            read_bytes: tokens.saturating_mul(BYTES_IN_A_TOKEN).min(MAX_READ_BYTES as u64) as usize,
        };
        (tuning, warnings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_timeout_is_never_above_the_longest() {
        for (default, max, seconds, warnings) in [
            ("", "", [120, 600], 0),
            ("900000", "", [900, 900], 0),
            ("", "5000", [5, 5], 0),
            ("9000", "5000", [9, 9], 0),
            ("5s", "0", [120, 600], 2),
        ] {
            let (tuning, given) = Tuning::from_variables(|name| match name {
                "BASH_DEFAULT_TIMEOUT_MS" => Some(default.into()),
                "BASH_MAX_TIMEOUT_MS" => Some(max.into()),
                _ => None,
            });
            let timeouts = [tuning.default_timeout, tuning.max_timeout].map(|time| time.as_secs());
            assert_eq!((timeouts, given.len()), (seconds, warnings));
        }
    }
}
