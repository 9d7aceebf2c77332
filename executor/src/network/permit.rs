//! Decides on a connection: the mode, the domain lists, the user, and then the addresses.

use std::net::IpAddr;

use toolcell_guest::Note;
use toolcell_policy::{Destination, Obstacle, Verdict};
use toolcell_sandbox::{self as sandbox, CallId};

use super::Link;
use crate::model::{Action, Denial};

/// How to find the call that some traffic comes from.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// The two ports of a connection on the cell's loopback.
    Ports(u16, u16),
    /// The port that a datagram was sent from.
    Datagram(u16),
    Call(CallId),
}

impl Origin {
    async fn call(self, sandbox: &sandbox::Cell) -> Option<CallId> {
        match self {
            Self::Ports(from, to) => sandbox.call_connected(from, to).await,
            Self::Datagram(from) => sandbox.call_sending_from(from).await,
            Self::Call(call) => Some(call),
        }
    }
}

fn encode(obstacle: &Obstacle) -> Vec<u8> {
    Note::new(Action::Connect, obstacle.clone()).encode()
}

impl Link {
    /// On the host's loopback, anyone could connect to use the cell's grants and the upstream proxy's password.
    pub(super) async fn is_from_cell(&self, origin: Origin) -> bool {
        match self.instance.upgrade().filter(|_| self.gateway.on_host.is_some()) {
            Some(instance) => origin.call(&instance.sandbox).await.is_some(),
            None => self.gateway.on_host.is_none(),
        }
    }

    /// With `is_inspected`, the caller must judge what the connection carries.
    pub(super) async fn permit_host(
        &self,
        origin: Origin,
        to: &Destination,
        is_inspected: bool,
    ) -> Result<(), Denial> {
        let rules = &self.gateway.plan.rules;
        let obstacle = if is_inspected { rules.on_inspected_host(to) } else { rules.on_host(to) };
        self.overcome(origin, to, obstacle).await
    }

    /// Asks the user, if `obstacle` is a question. Plan mode refuses whatever it is.
    pub(super) async fn overcome(
        &self,
        origin: Origin,
        to: &Destination,
        obstacle: Option<Obstacle>,
    ) -> Result<(), Denial> {
        let closed = self.cut().is_cancelled().then(|| Obstacle::network_closed(to));
        let Some(obstacle) = closed.or(obstacle) else { return Ok(()) };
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

    async fn is_approved(&self, origin: Origin, obstacle: &Obstacle) -> bool {
        let Some(instance) = self.instance.upgrade() else { return false };
        let call = origin.call(&instance.sandbox).await;
        let asker = call.and_then(|call| instance.sandbox.asker_of(call));
        drop(instance);
        match asker {
            Some(ask) => ask(encode(obstacle)).await,
            None => self.gateway.approver.remembers_host(&obstacle.subject),
        }
    }

    /// Puts a refusal into the result of the call that met it, or else into the next result.
    pub(super) async fn report(&self, origin: Origin, obstacle: Obstacle) -> Denial {
        let note = encode(&obstacle);
        let denial = Denial::new(Action::Connect, obstacle);
        if let Some(instance) = self.instance.upgrade() {
            let call = origin.call(&instance.sandbox).await;
            match call.filter(|&call| instance.sandbox.is_awaited(call)) {
                Some(call) => instance.sandbox.record_refusal(call, note).await,
                None => self.gateway.notes.add(format!("A process in the background: {denial}")),
            }
        }
        denial
    }
}
