//! Puts the real values of masked credentials into the headers of a request.
//!
//! Only headers: what stands in a URL or a body can be made to land somewhere public.

use std::borrow::Cow;
use std::io;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hyper::header::{self, HeaderMap, HeaderValue};
use toolcell_policy::Destination;

use super::Gateway;
use super::scrub::Scrubber;
use crate::model::Notes;
use crate::secrets::Redactor;

/// The credentials of one host.
pub(super) struct Injection {
    to_real: Redactor,
    /// Each form of a real value, with what the cell gets in its place.
    swaps: Vec<(String, String)>,
    scrubber: Scrubber,
    /// Set on a connection that is not safe enough for the real values: whom to tell, and what.
    objection: Option<(Notes, String)>,
}

impl Injection {
    /// `None` for a host that has no credential.
    pub fn new(gateway: &Gateway, to: &Destination, is_secure: bool) -> io::Result<Option<Self>> {
        let values = gateway.plan.credentials_for(to).flat_map(|it| it.values.iter().cloned());
        let values = Vec::from_iter(values);
        if values.is_empty() {
            return Ok(None);
        }
        let swaps =
            Vec::from_iter(values.iter().flat_map(|(ours, real)| Redactor::swaps(ours, real)));
        let is_unsafe = !is_secure && !gateway.plan.settings.allows_plaintext;
        let objection = is_unsafe.then(|| {
            let note = format!(
                "{to} got a credential's placeholder, since the real value goes only into HTTPS."
            );
            (gateway.notes.clone(), note)
        });
        let to_real = Redactor::replacing(values).map_err(io::Error::other)?;
        Ok(Some(Self { to_real, scrubber: Scrubber::new(swaps.clone())?, swaps, objection }))
    }

    /// Returns what takes the real values out of the reply.
    pub fn put_into(&self, headers: &mut HeaderMap) -> io::Result<Scrubber> {
        let mut encoded = Vec::new();
        for (_, value) in headers.iter_mut().filter(|(name, _)| *name != header::HOST) {
            let Ok(text) = value.to_str() else { continue };
            let real = match self.to_real.redact(text) {
                Cow::Owned(real) => real,
                Cow::Borrowed(_) => {
                    let Some((ours, real)) = self.in_basic(text) else { continue };
                    encoded.push((real.clone(), ours.into()));
                    text.replace(ours, &real)
                }
            };
            if let Some((notes, note)) = &self.objection {
                notes.add(note.clone());
                continue;
            }
            *value = HeaderValue::try_from(real).map_err(|_| {
                io::Error::other("its credential has several lines, which no header can hold; mask one part with extract")
            })?;
            // HTTP/2 then keeps it out of its compression, whose sizes could give it away.
            value.set_sensitive(true);
        }
        // The reply must be one that can be searched.
        let plain = HeaderValue::from_static("identity");
        headers.insert(header::ACCEPT_ENCODING, plain.clone());
        headers.get_mut("grpc-accept-encoding").into_iter().for_each(|it| *it = plain.clone());
        headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
        if encoded.is_empty() {
            return Ok(self.scrubber.clone());
        }
        Scrubber::new([encoded, self.swaps.clone()].concat())
    }

    /// Basic authentication hides the placeholder in Base64. Returns that text, and the same for the real value.
    fn in_basic<'a>(&self, value: &'a str) -> Option<(&'a str, String)> {
        let (scheme, ours) = value.split_once(' ')?;
        let ours = Some(ours.trim()).filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
        let login =
            String::from_utf8(STANDARD_NO_PAD.decode(ours.trim_end_matches('=')).ok()?).ok()?;
        let Cow::Owned(real) = self.to_real.redact(&login) else { return None };
        // With as much padding as the client has sent.
        Some((ours, STANDARD.encode(real).get(..ours.len())?.into()))
    }
}
