//! The cell's resolver. It gives each name that could be allowed an address that stands for it, and
//! never asks anybody else, so no query leaves the cell.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use hickory_proto::op::{Message, MessageType, Metadata, OpCode, Query, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use tokio::net::UdpSocket;
use toolcell_guest::lock;
use toolcell_policy::{Destination, Obstacle, Verdict};
use toolcell_sandbox::NAME_ADDRESSES;

use super::Link;
use super::permit::Origin;
use crate::plan::own_host_name;

const MAX_NAMES: usize = 1 << 15;
const MAX_QUERY_BYTES: usize = 512;
const TTL_SECONDS: u32 = 60;

/// The names that have an address. Each keeps it for as long as the cell is open.
#[derive(Default)]
pub(super) struct Names {
    in_order: Vec<Destination>,
    numbers: HashMap<Destination, u32>,
}

/// The first of the range stands for no name.
fn first_address() -> u32 {
    NAME_ADDRESSES.start().to_bits() + 1
}

impl Names {
    fn address_for(&mut self, name: Destination) -> Option<Ipv4Addr> {
        let next = self.in_order.len();
        if next < MAX_NAMES && !self.numbers.contains_key(&name) {
            self.in_order.push(name.clone());
            self.numbers.insert(name.clone(), next as u32);
        }
        self.numbers.get(&name).map(|number| (first_address() + number).into())
    }

    /// `to` with its name, if its host is an address that stands for one.
    pub fn by_name(&self, to: Destination) -> Destination {
        let name = || {
            let IpAddr::V4(address) = to.address()? else { return None };
            let number = address.to_bits().checked_sub(first_address())?;
            Destination::new(self.in_order.get(number as usize)?.host(), to.port)
        };
        name().unwrap_or(to)
    }
}

pub(super) async fn serve(link: Link, socket: UdpSocket) {
    let mut bytes = vec![0; MAX_QUERY_BYTES];
    loop {
        // A flood must not keep calls from running.
        tokio::task::coop::consume_budget().await;
        let Ok((length, peer)) = socket.recv_from(&mut bytes).await else { continue };
        if let Some(reply) = link.answer_query(&bytes[..length], peer).await {
            let _ = socket.send_to(&reply, peer).await;
        }
    }
}

impl Link {
    async fn answer_query(&self, bytes: &[u8], peer: SocketAddr) -> Option<Vec<u8>> {
        let Message { metadata, queries, .. } = Message::from_vec(bytes).ok()?;
        let is_query = metadata.message_type == MessageType::Query;
        let [query] = <[Query; 1]>::try_from(queries).ok().filter(|_| is_query)?;
        let mut reply = Message::response(metadata.id, OpCode::Query);
        reply.metadata = Metadata::response_from_request(&metadata);
        reply.metadata.recursion_available = true;
        match self.look_up(&query, Origin::Datagram(peer.port())).await {
            Ok(address) if query.query_type == RecordType::A => {
                let data = RData::A(address.into());
                reply.add_answer(Record::from_rdata(query.name.clone(), TTL_SECONDS, data));
            }
            Ok(_) => {}
            Err(code) => reply.metadata.response_code = code,
        }
        reply.add_query(query).to_vec().ok()
    }

    async fn look_up(&self, query: &Query, origin: Origin) -> Result<Ipv4Addr, ResponseCode> {
        let name = Destination::new(&query.name.to_ascii(), 0);
        let is_name = |it: &Destination| it.address().is_none() && !it.host().ends_with(".arpa");
        let name = name.filter(is_name).ok_or(ResponseCode::NXDomain)?;
        let plan = &self.gateway.plan;
        // Programs look these up in passing, and mean the machine that they run on.
        let is_own = name.host().ends_with(".localhost") || name.host() == own_host_name();
        if name.host() == "localhost" || (is_own && !plan.rules.lists_name(name.host())) {
            return Ok(Ipv4Addr::LOCALHOST);
        }
        let obstacle = if self.cut().is_cancelled() {
            Some(Obstacle::network_closed(name.host()))
        } else {
            plan.rules.on_name(&name).filter(|it| it.verdict == Verdict::Deny || !plan.may_ask)
        };
        let Some(obstacle) = obstacle else {
            return lock(&self.gateway.names).address_for(name).ok_or(ResponseCode::ServFail);
        };
        if matches!(query.query_type, RecordType::A | RecordType::AAAA) {
            self.report(origin, obstacle).await;
        }
        Err(ResponseCode::NXDomain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_has_its_own_address_until_there_are_too_many() {
        let (mut names, host) = (Names::default(), |text: &str| Destination::new(text, 0).unwrap());
        let addresses =
            Vec::from_iter((0..=MAX_NAMES).map(|it| names.address_for(host(&format!("n{it}")))));
        assert_eq!((addresses[MAX_NAMES], names.address_for(host("N7."))), (None, addresses[7]));
        assert!(addresses.iter().flatten().all(|address| NAME_ADDRESSES.contains(address)));
        assert_eq!(names.by_name(host(&addresses[300].unwrap().to_string())), host("n300"));
        for other in ["198.18.0.1", "198.19.255.1", "10.0.0.1", "n1"] {
            assert_eq!(names.by_name(host(other)), host(other));
        }
    }
}
