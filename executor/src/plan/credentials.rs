//! Reads the credentials that are to be masked, and gives the cell placeholders in their place.

use std::collections::BTreeMap;
use std::path::Path;

use toolcell_guest::read_small_file;
use toolcell_policy::{CredentialSource, Mask, MaskError, OnNoMatch, Policy};
use toolcell_sandbox::Spec;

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
    /// It has no value here, which only a variable is warned of.
    Missing,
    /// The cell has this text, if it would have had it anyway.
    LeftAlone(String),
    Withheld(String),
    Fatal(String),
}

impl Masking {
    /// Tells `policy` what processes read in place of each masked file.
    pub(super) fn new(
        policy: &mut Policy,
        layout: &mut Layout,
        options: &CellOptions,
    ) -> Result<Self, Error> {
        let mut masking = Self::default();
        for mask in policy.credentials().masks.clone() {
            let source = &mask.source;
            let values = match source {
                CredentialSource::Variable(name) => masking.variable(name, &mask, policy, options),
                CredentialSource::File(path) => mask_file(path, &mask, policy, layout),
            };
            let warning = match values {
                Ok(values) => {
                    masking.credentials.push(Credential { mask, values });
                    continue;
                }
                Err(Unmasked::Missing) if matches!(source, CredentialSource::File(_)) => continue,
                Err(Unmasked::Missing) => "it is not set".into(),
                Err(Unmasked::LeftAlone(why)) => format!("{why}, so it is left as it is"),
                Err(Unmasked::Withheld(why)) => format!("{why}, so commands do not get it"),
                Err(Unmasked::Fatal(why)) => {
                    let cause = format!("cannot mask {source}: {why}");
                    return Err(Error::InvalidOption { name: "credentials", cause });
                }
            };
            layout.warnings.push(format!("cannot mask {source}: {warning}"));
        }
        Ok(masking)
    }

    fn variable(
        &mut self,
        name: &str,
        mask: &Mask,
        policy: &Policy,
        options: &CellOptions,
    ) -> Result<Vec<(String, String)>, Unmasked> {
        let given = [&options.secrets.0, &options.env, policy.env()];
        let value = given.into_iter().find_map(|values| values.get(name).cloned());
        let value = value.or_else(|| std::env::var(name).ok()).filter(|value| !value.is_empty());
        let masked = mask.apply(&value.ok_or(Unmasked::Missing)?).map_err(Unmasked::from);
        if !matches!(masked, Err(Unmasked::LeftAlone(_))) {
            self.variables.insert(name.into(), masked.as_ref().ok().map(|it| it.text.clone()));
        }
        masked.map(|masked| masked.values)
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

    /// When one of its hosts asks git for a password, it gives the placeholder.
    pub(super) fn add_git_helpers(&self, spec: &mut Spec) {
        let mut config = String::new();
        for Credential { mask, .. } in self.credentials.iter().filter(|it| it.mask.is_whole()) {
            let CredentialSource::Variable(name) = &mask.source else { continue };
            // It becomes part of a script.
            if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
                continue;
            }
            for host in mask.hosts() {
                config.push_str(&format!(
                    "[credential \"https://{host}\"]\n\thelper = \"!f() {{ echo username=x-access-token; echo password=${name}; }}; f\"\n"
                ));
            }
        }
        let path = spec.home.join(".gitconfig");
        match spec.files.iter_mut().find(|(other, _)| *other == path) {
            Some((_, text)) => text.extend(config.bytes()),
            None => spec.files.extend((!config.is_empty()).then(|| (path, config.into()))),
        }
    }
}

impl From<MaskError> for Unmasked {
    fn from(error: MaskError) -> Self {
        match error {
            MaskError::NoMatch(OnNoMatch::Warn) => Self::LeftAlone(error.to_string()),
            MaskError::NoMatch(OnNoMatch::Error) => Self::Fatal(error.to_string()),
            _ => Self::Withheld(error.to_string()),
        }
    }
}

/// The rule of its entry hides the real file. Where the cell sees that place, the stand-in gets the
/// copy. A file of the home folder is otherwise copied into the cell's home.
fn mask_file(
    path: &Path,
    mask: &Mask,
    policy: &mut Policy,
    layout: &mut Layout,
) -> Result<Vec<(String, String)>, Unmasked> {
    let withheld = |why: &dyn std::fmt::Display| Unmasked::Withheld(why.to_string());
    let spec = &mut layout.spec;
    let real = path.canonicalize().map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => Unmasked::Missing,
        _ => withheld(&error),
    })?;
    let is_writable = |path: &Path| spec.grant_of(path).is_some_and(|grant| grant.writable);
    if real != path && is_writable(path) {
        return Err(withheld(&"it is a link that a checkout or a command could have made"));
    } else if is_reserved(&real) || !real.is_file() {
        return Err(withheld(&"it is no ordinary file"));
    }
    let bytes = read_small_file(&real).map_err(|error| withheld(&error))?;
    let text = String::from_utf8(bytes).map_err(|_| withheld(&"it is not UTF-8"))?;
    let is_seen = |path: &Path| is_system(path) || spec.grant_of(path).is_some();
    let in_home = host_home().and_then(|home| Some(spec.home.join(path.strip_prefix(home).ok()?)));
    if !is_seen(path) && in_home.is_none() {
        return Err(withheld(&"the cell does not see it (add it to sandbox.filesystem.allowRead)"));
    }
    let (copy, values) = match mask.apply(&text).map_err(Unmasked::from) {
        Ok(masked) => (masked.text, Ok(masked.values)),
        Err(left_alone @ Unmasked::LeftAlone(_)) => (text, Err(left_alone)),
        Err(unmasked) => return Err(unmasked),
    };
    let denied = |rule| withheld(&format!("the rule {rule} denies it"));
    policy.show_masked(path, &real, copy.clone()).map_err(denied)?;
    if let Some(place) = in_home.filter(|_| !is_seen(path) && values.is_ok()) {
        spec.files.push((place, copy.into()));
    }
    values
}
