//! Decides on a connection: the mode, the domain lists, the user, and then the addresses.

use std::net::IpAddr;

use toolcell_guest::Note;
use toolcell_policy::{Destination, Obstacle, Verdict};

use super::Link;
use crate::model::{Action, Denial};

/// The two ports of a connection on the cell's loopback, by which its call is found.
pub(super) type Origin = (u16, u16);

fn encode(obstacle: &Obstacle) -> Vec<u8> {
    Note::new(Action::Connect, obstacle.clone()).encode()
}

impl Link {
    /// On the host's loopback, anyone could connect to use the cell's grants and the upstream proxy's password.
    pub(super) async fn is_from_cell(&self, (from, to): Origin) -> bool {
        match self.instance.upgrade().filter(|_| self.gateway.on_host.is_some()) {
            Some(instance) => instance.sandbox.call_connected(from, to).await.is_some(),
            None => self.gateway.on_host.is_none(),
        }
    }

    pub(super) async fn permit_host(&self, origin: Origin, to: &Destination) -> Result<(), Denial> {
        let obstacle = if self.cut().is_cancelled() {
            Some(Obstacle::network_closed(to))
        } else {
            self.gateway.plan.rules.on_host(to)
        };
        let Some(obstacle) = obstacle else { return Ok(()) };
        if obstacle.verdict == Verdict::Ask && self.is_approved(origin, &obstacle).await {
            return Ok(());
        }
        Err(self.report(origin, obstacle).await)
    }

    /// Keeps the addresses that may be used. It is a refusal if that leaves none.
    pub(super) async fn permit_addresses(
        &self,
        origin: Origin,
        to: &Destination,
        addresses: &mut Vec<IpAddr>,
    ) -> Result<(), Denial> {
        let mut first = None;
        addresses.retain(|&address| {
            let obstacle = self.gateway.plan.rules.on_address(to, address);
            obstacle.map(|obstacle| first.get_or_insert(obstacle)).is_none()
        });
        match first.filter(|_| addresses.is_empty()) {
            Some(obstacle) => Err(self.report(origin, obstacle).await),
            None => Ok(()),
        }
    }

    async fn is_approved(&self, (from, to): Origin, obstacle: &Obstacle) -> bool {
        let Some(instance) = self.instance.upgrade() else { return false };
        let call = instance.sandbox.call_connected(from, to).await;
        let asker = call.and_then(|call| instance.sandbox.asker_of(call));
        drop(instance);
        match asker {
            Some(ask) => ask(encode(obstacle)).await,
            None => self.gateway.approver.remembers_host(&obstacle.subject),
        }
    }

    /// Puts a refusal into the result of the call that met it, or else into the next result.
    pub(super) async fn report(&self, (from, to): Origin, obstacle: Obstacle) -> Denial {
        let note = encode(&obstacle);
        let denial = Denial::new(Action::Connect, obstacle);
        if let Some(instance) = self.instance.upgrade() {
            let call = instance.sandbox.call_connected(from, to).await;
            match call.filter(|&call| instance.sandbox.is_awaited(call)) {
                Some(call) => instance.sandbox.record_refusal(call, note).await,
                None => self.gateway.notes.add(format!("A process in the background: {denial}")),
            }
        }
        denial
    }
}
