//! Combines the masked credentials of all settings files.

use super::layer::Layer;
use crate::credentials::{CredentialSource, Credentials, Mask};
use crate::network::{Destination, HostPattern};
use crate::problem::{Problem, ProblemKind};

/// `layers` come highest first. A variable that one wants masked, and that is not, is withheld.
pub(super) fn merge(layers: &mut [Layer]) -> Credentials {
    let widenings = || layers.iter().map(|layer| &layer.widenings);
    let mut credentials = Credentials {
        masks: Vec::new(),
        allows_plaintext: widenings().find_map(|it| it.allows_plaintext) == Some(true),
        tls: widenings().find_map(|it| it.tls.clone()),
    };
    let mut listed: Vec<_> = widenings().flat_map(|it| it.listed_hosts.clone()).collect();
    listed.retain(|(_, pattern)| !pattern.domain.is_for_every_host());
    listed.sort_by(|(one, _), (other, _)| one.cmp(other));
    listed.dedup();
    let withheld: Vec<_> =
        layers.iter().flat_map(|layer| layer.restrictions.withheld_env.clone()).collect();
    for layer in layers.iter_mut() {
        for mut mask in std::mem::take(&mut layer.widenings.masks) {
            // Entries about other parts of one file or variable all hold.
            let earlier = credentials.masks.iter().find(|other| {
                other.source == mask.source && (other.is_whole() || other.extract == mask.extract)
            });
            let doubt = match (&mask.source, earlier) {
                (CredentialSource::Variable(name), _) if withheld.contains(name) => {
                    Some(format!("{name} is not masked, since another entry denies it"))
                }
                (_, Some(earlier)) => (earlier.hosts != mask.hosts).then(|| {
                    format!(
                        "these hosts do not get {}, since {} masks it first",
                        mask.source, earlier.settings
                    )
                }),
                (_, None) => {
                    mask.hosts.get_or_insert_with(|| listed.clone());
                    let doubt = doubt_about(&mask, &listed, &credentials);
                    credentials.masks.push(mask);
                    doubt
                }
            };
            let problem = |it| Problem::new(ProblemKind::Misleading, &layer.origin.name, None, it);
            layer.problems.extend(doubt.map(problem));
        }
    }
    for restrictions in layers.iter_mut().map(|layer| &mut layer.restrictions) {
        let is_unmasked = |name: &String| {
            let source = CredentialSource::Variable(name.clone());
            !credentials.masks.iter().any(|mask| mask.source == source)
        };
        restrictions.withheld_env.extend(restrictions.masked_env.drain(..).filter(is_unmasked));
    }
    credentials
}

/// Why the real value may never reach a host that it is meant for.
fn doubt_about(
    Mask { source, hosts, .. }: &Mask,
    listed: &[(String, HostPattern)],
    credentials: &Credentials,
) -> Option<String> {
    let Some(hosts) = hosts.as_ref().filter(|hosts| !hosts.is_empty()) else {
        return Some(format!("no host gets {source}; give it injectHosts"));
    };
    hosts.iter().find_map(|(text, pattern)| {
        let name =
            text.rsplit_once(':').filter(|_| pattern.port.is_some()).map_or(&**text, |it| it.0);
        let sample = Destination::new(&name.replace('*', "x"), pattern.port.unwrap_or(443))?;
        if credentials.tls.as_ref().is_some_and(|tls| tls.excludes(&sample)) {
            return Some(format!("{text} does not get {source}, since it is in excludeDomains"));
        }
        let is_listed = listed.iter().any(|(_, other)| other.domain.matches(sample.host()));
        (!is_listed && pattern.domain.is_exact())
            .then(|| format!("{source} is meant for {text}, which is not in allowedDomains"))
    })
}
