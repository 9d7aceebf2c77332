//! A cell's ways to and from the network: the proxy, and forwarded ports.
//!
//! The cell has only its own loopback. The server listens and connects there with sockets that the
//! cell's init makes for it, so no helper runs inside, and every byte passes through here.

mod clients;
mod dial;
pub mod head;
mod permit;
mod ports;
mod proxy;
mod relay;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, Weak};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use toolcell_policy::{Mode, NetworkRules};
use toolcell_sandbox as sandbox;

use crate::call::questions::Approver;
use crate::cell::Notes;
use crate::cell::instance::Instance;
use crate::cell::options::{CellOptions, Network};
use crate::error::Error;
use crate::lock;
use crate::rulebook::Rulebook;

/// On the cell's loopback. Any port that no development server is likely to want would do.
const PROXY_PORT: u16 = 61128;
/// For a cell as a whole. Each costs the server up to six descriptors.
const MAX_CONNECTIONS: usize = 512;

/// What outlasts the rebuilding of a cell.
pub(crate) struct Gateway {
    rules: NetworkRules,
    host_ports: Vec<u16>,
    published: Vec<TcpListener>,
    /// Set if the cell has no network of its own. Its broker then lets it reach this and the host ports.
    on_host: Option<Arc<TcpListener>>,
    /// Cancelled while plan mode lasts, which cuts every connection.
    cut: Mutex<CancellationToken>,
    room: Arc<Semaphore>,
    approver: Arc<Approver>,
    notes: Notes,
}

/// A gateway, with the sandbox that it serves at present.
#[derive(Clone)]
struct Link {
    gateway: Arc<Gateway>,
    instance: Weak<Instance>,
    gone: CancellationToken,
}

impl Gateway {
    pub fn new(
        rules: &Rulebook,
        options: &CellOptions,
        approver: Arc<Approver>,
        notes: Notes,
    ) -> Result<Arc<Self>, Error> {
        let mut network = rules.policy.network().clone();
        let openings = rules.policy.openings();
        if options.network == Network::Open {
            let forbidden = |source| Error::InvalidOption {
                name: "network",
                cause: format!("{source} allows only the listed domains"),
            };
            network.open().map_err(forbidden)?;
        }
        let host_ports = ports::checked(
            "host_ports",
            [&options.host_ports, &openings.host_ports],
            &[PROXY_PORT],
        )?;
        let taken: Vec<u16> = host_ports.iter().copied().chain([PROXY_PORT]).collect();
        let published = ports::checked(
            "publish_ports",
            [&options.publish_ports, &openings.publish_ports],
            &taken,
        )?;
        let mut published: Vec<_> =
            published.into_iter().map(ports::listen_on_host).collect::<Result<_, _>>()?;
        let is_shared = rules.layout.spec.shared.is_some();
        // They are free, and such a cell listens on them itself.
        published.retain(|_| !is_shared);
        let gateway = Self {
            on_host: is_shared.then(|| ports::listen_on_host(0).map(Arc::new)).transpose()?,
            rules: network,
            host_ports,
            published,
            cut: Mutex::default(),
            room: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            approver,
            notes,
        };
        gateway.follow_mode(rules.first_mode);
        Ok(Arc::new(gateway))
    }

    fn proxy_port(&self) -> u16 {
        self.on_host
            .as_ref()
            .and_then(|listener| listener.local_addr().ok())
            .map_or(PROXY_PORT, |address| address.port())
    }

    pub fn follow_mode(&self, mode: Mode) {
        let mut cut = lock(&self.cut);
        if mode == Mode::Plan {
            cut.cancel();
        } else if cut.is_cancelled() {
            *cut = CancellationToken::new();
        }
    }

    /// Serves a new sandbox until `gone`.
    pub async fn serve(
        self: &Arc<Self>,
        instance: &Arc<Instance>,
        gone: CancellationToken,
    ) -> Result<(), Error> {
        let link = Link { gateway: Arc::clone(self), instance: Arc::downgrade(instance), gone };
        if let Some(listener) = &self.on_host {
            link.spawn(proxy::serve(link.clone(), Arc::clone(listener)));
            return Ok(());
        }
        let listener =
            listen_inside(&instance.sandbox, (Ipv4Addr::LOCALHOST, PROXY_PORT).into()).await?;
        link.spawn(proxy::serve(link.clone(), listener.into()));
        ports::forward(&link, &instance.sandbox).await
    }
}

impl Link {
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.gone.clone().run_until_cancelled_owned(work));
    }

    fn cut(&self) -> CancellationToken {
        lock(&self.gateway.cut).clone()
    }
}

async fn listen_inside(sandbox: &sandbox::Cell, address: SocketAddr) -> Result<TcpListener, Error> {
    let socket = sandbox.tcp_socket(address.is_ipv6()).await?;
    socket.bind(address)?;
    Ok(socket.listen(1024)?)
}

async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let _ = stream.set_nodelay(true);
                return (stream, peer);
            }
            // Out of descriptors, which other connections will free.
            Err(_) => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
        }
    }
}
