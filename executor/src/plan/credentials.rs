//! Reads the credentials that are to be masked, and gives the cell placeholders in their place.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use toolcell_guest::read_small_file;
use toolcell_policy::{CredentialSource, Mask, MaskError, OnNoMatch, Policy};

use super::Environment;
use super::layout::{Layout, host_home, is_reserved, is_system};
use crate::model::{CellOptions, Error};

/// A shorter value could stand in another variable by chance.
const UNMISTAKABLE_BYTES: usize = 8;

/// A credential whose real values only the proxy has.
#[derive(Clone)]
pub(crate) struct Credential {
    pub mask: Mask,
    /// Each placeholder, with the real value.
    pub values: Vec<(String, String)>,
}

#[derive(Clone, Default)]
pub(crate) struct Masking {
    pub credentials: Vec<Credential>,
    /// What each masked variable holds in the cell. `None` if it is withheld.
    variables: BTreeMap<String, Option<String>>,
}

/// Why a credential is not masked.
enum Unmasked {
    Missing,
    Withheld(String),
    Fatal(String),
}

/// A text with placeholders in it, and what those stand for. There may be none.
type Applied = (String, Vec<Credential>);

/// `masks` are all for one file or variable.
fn apply(
    masks: &[&Mask],
    mut text: String,
    warnings: &mut Vec<String>,
) -> Result<Applied, Unmasked> {
    let mut credentials = Vec::<Credential>::new();
    for &mask in masks {
        let earlier = credentials.iter().flat_map(|credential| &credential.values);
        let earlier = Vec::from_iter(earlier.map(|(placeholder, _)| placeholder.as_str()));
        match mask.apply(&text, &earlier) {
            Ok(masked) => {
                text = masked.text;
                credentials.push(Credential { mask: mask.clone(), values: masked.values });
            }
            Err(error @ MaskError::NoMatch(OnNoMatch::Warn)) => {
                warnings
                    .push(format!("cannot mask {}: {error}, so it is left as it is", mask.source));
            }
            Err(error @ MaskError::NoMatch(OnNoMatch::Error)) => {
                return Err(Unmasked::Fatal(error.to_string()));
            }
            Err(error) => return Err(Unmasked::Withheld(error.to_string())),
        }
    }
    Ok((text, credentials))
}

impl Masking {
    /// Tells `policy` what processes read in place of each masked file.
    pub(super) fn new(
        policy: &mut Policy,
        layout: &mut Layout,
        options: &CellOptions,
    ) -> Result<Self, Error> {
        let (mut masking, all) = (Self::default(), policy.credentials().masks.clone());
        let mut seen = HashSet::new();
        for source in all.iter().map(|mask| &mask.source).filter(|&source| seen.insert(source)) {
            let masks = Vec::from_iter(all.iter().filter(|mask| mask.source == *source));
            let masked = match source {
                CredentialSource::Variable(name) => {
                    let value = value_of(name, policy, options).ok_or(Unmasked::Missing);
                    masking.variable(
                        name,
                        value.and_then(|it| apply(&masks, it, &mut layout.warnings)),
                    )
                }
                CredentialSource::File(path) => mask_file(path, &masks, policy, layout)
                    .inspect_err(|_| policy.deny_unmasked(path)),
                _ => Err(Unmasked::Fatal("it is kept in a way that is not known".into())),
            };
            let why = match masked {
                Ok(credentials) => {
                    masking.credentials.extend(credentials);
                    continue;
                }
                Err(Unmasked::Missing) => "it does not exist".into(),
                Err(Unmasked::Withheld(why)) => format!("{why}, so commands do not get it"),
                Err(Unmasked::Fatal(why)) => {
                    let cause = format!("cannot mask {source}: {why}");
                    return Err(Error::InvalidOption { name: "credentials", cause });
                }
            };
            layout.warnings.push(format!("cannot mask {source}: {why}"));
        }
        Ok(masking)
    }

    fn variable(
        &mut self,
        name: &str,
        applied: Result<Applied, Unmasked>,
    ) -> Result<Vec<Credential>, Unmasked> {
        // One with nothing to mask is passed only if it would have been anyway.
        if !matches!(&applied, Ok((_, credentials)) if credentials.is_empty()) {
            self.variables.insert(name.into(), applied.as_ref().ok().map(|(text, _)| text.clone()));
        }
        applied.map(|(_, credentials)| credentials)
    }

    /// `given` without any real value, even under another name.
    pub(super) fn hide_in(
        &self,
        given: impl Iterator<Item = (String, String)>,
    ) -> impl Iterator<Item = (String, String)> {
        let values = || self.credentials.iter().flat_map(|credential| &credential.values);
        given.filter(|(name, _)| !self.variables.contains_key(name)).map(move |(name, value)| {
            let long = values().filter(|(_, real)| real.len() >= UNMISTAKABLE_BYTES);
            (name, long.fold(value, |value, (placeholder, real)| value.replace(real, placeholder)))
        })
    }

    pub(super) fn placeholders(&self) -> impl Iterator<Item = (String, String)> {
        self.variables.iter().filter_map(|(name, text)| Some((name.clone(), text.clone()?)))
    }

    /// When one of its hosts asks git for a password, git gives the placeholder. This goes by variables,
    /// since a kept home has its own `.gitconfig`.
    pub(super) fn add_git_helpers(&self, env: &mut Environment) {
        const COUNT: &str = "GIT_CONFIG_COUNT";
        let helpers = self.credentials.iter().flat_map(|Credential { mask, .. }| {
            let helper = git_helper_for(mask);
            mask.hosts().filter_map(move |host| Some((host, helper.clone()?)))
        });
        for (host, helper) in helpers {
            let count = env.get(OsStr::new(COUNT)).and_then(|count| count.to_str()?.parse().ok());
            let number: u32 = count.unwrap_or(0);
            let variables = [
                (format!("GIT_CONFIG_KEY_{number}"), format!("credential.https://{host}.helper")),
                (
                    format!("GIT_CONFIG_VALUE_{number}"),
                    format!("!f() {{ [ $1 = get ] && {helper}; :; }}; f"),
                ),
                (COUNT.into(), number.saturating_add(1).to_string()),
            ];
            env.extend(variables.map(|(name, value)| (name.into(), value.into())));
        }
    }
}

fn git_helper_for(mask: &Mask) -> Option<String> {
    match &mask.source {
        CredentialSource::Variable(name) => (mask.is_whole() && is_plain_name(name))
            .then(|| format!("printf 'username=x-access-token\\npassword=%s\\n' \"${name}\"")),
        CredentialSource::File(path) => {
            path.ends_with(".git-credentials").then(|| "git credential-store get".into())
        }
        _ => None,
    }
}

/// Whether a shell can name the variable.
pub(super) fn is_plain_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn value_of(name: &str, policy: &Policy, options: &CellOptions) -> Option<String> {
    let given = [&options.secrets.0, &options.env, policy.env()];
    let value = given.into_iter().find_map(|values| values.get(name).cloned());
    value.or_else(|| std::env::var(name).ok()).filter(|value| !value.is_empty())
}

/// The rule of its entry hides the real file. Where the cell sees that place, the stand-in gets the
/// copy. A file of the home folder is also copied into the cell's home.
fn mask_file(
    path: &Path,
    masks: &[&Mask],
    policy: &mut Policy,
    layout: &mut Layout,
) -> Result<Vec<Credential>, Unmasked> {
    let withheld = |why: &dyn std::fmt::Display| Unmasked::Withheld(why.to_string());
    let spec = &layout.spec;
    let real = path.canonicalize().map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => Unmasked::Missing,
        _ => withheld(&error),
    })?;
    let is_writable = spec.grant_of(path).is_some_and(|grant| grant.writable);
    let is_seen = is_system(path) || spec.grant_of(path).is_some();
    let in_home = host_home().and_then(|home| Some(spec.home.join(path.strip_prefix(home).ok()?)));
    let in_home = in_home.filter(|place| spec.is_private(place));
    let is_in_repository = || real.ancestors().any(|dir| dir.join(".git").exists());
    let objections = [
        (real != path && is_writable, "it is a link that a checkout or a command could have made"),
        (is_reserved(&real) || !real.is_file(), "it is no ordinary file"),
        (
            !is_seen && in_home.is_none(),
            "the cell does not see it (see sandbox.filesystem.allowRead)",
        ),
        (
            is_seen && !spec.brokers_writes && is_in_repository(),
            "with direct writes nothing would keep git from committing the copy",
        ),
    ];
    if let Some((_, why)) = objections.iter().find(|(holds, _)| *holds) {
        return Err(withheld(why));
    }
    let bytes = read_small_file(&real).map_err(|error| withheld(&error))?;
    let text = String::from_utf8(bytes).map_err(|_| withheld(&"it is not UTF-8"))?;
    let (copy, credentials) = apply(masks, text, &mut layout.warnings)?;
    let denied = |rule| withheld(&format!("until it is removed, the rule {rule} denies it"));
    policy.show_masked(path, &real, copy.clone()).map_err(denied)?;
    if let Some(place) = in_home.filter(|_| !credentials.is_empty()) {
        copy_into_home(place, copy.into(), layout);
    }
    Ok(credentials)
}

/// A kept home may have a file of its own there, which is not ours to change.
fn copy_into_home(place: PathBuf, copy: Vec<u8>, Layout { spec, warnings, .. }: &mut Layout) {
    if spec.has_namespaces() {
        spec.replaced.push((place.clone(), copy.clone()));
    } else if read_small_file(&place).is_ok_and(|kept| kept != copy) {
        let place = place.display();
        warnings
            .push(format!("the kept home has its own {place}; remove that to get the masked one"));
    }
    spec.files.push((place, copy));
}
