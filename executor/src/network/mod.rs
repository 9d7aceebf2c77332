//! A cell's ways to and from the network: the proxy, the resolver, direct connections, and
//! forwarded ports.
//!
//! The cell has only its own loopback. The server listens and connects there with sockets that the
//! cell's init makes for it, so no helper runs inside, and every byte passes through here.

mod courier;
mod dial;
mod direct;
pub mod head;
mod inject;
mod inspect;
mod names;
mod permit;
mod ports;
mod proxy;
mod relay;
mod reply;
mod scrub;
mod wire;

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use toolcell_guest::lock;
use toolcell_policy::{Destination, Mode};
use toolcell_sandbox as sandbox;

use self::names::Names;
use crate::admit::Approver;
use crate::model::{Error, Notes, Pending};
use crate::plan::{NetworkPlan, PROXY_PORT, Plan, RESOLVER};
use crate::runtime::{Instance, Service};

/// For a cell as a whole. Each costs the server up to six descriptors.
const MAX_CONNECTIONS: usize = 512;
/// For a TLS handshake, and for the head of a request to the proxy.
const PATIENCE: Duration = Duration::from_secs(10);

/// One of those connections, for as long as any part of it lives.
type Room = Arc<OwnedSemaphorePermit>;

/// What outlasts the rebuilding of a cell.
pub(crate) struct Gateway {
    plan: NetworkPlan,
    published: Vec<TcpListener>,
    /// Set if the cell has no network of its own. Its broker then lets it reach this and the host ports.
    on_host: Option<Arc<TcpListener>>,
    /// Cancelled while plan mode lasts, which cuts every connection.
    cut: Mutex<CancellationToken>,
    room: Arc<Semaphore>,
    names: Mutex<Names>,
    /// Where the last direct connection has succeeded.
    reached: Mutex<HashSet<Destination>>,
    approver: Arc<Approver>,
    notes: Notes,
    /// Hears of each connection that is allowed to leave the cell.
    witness: OnceLock<Box<dyn Fn(String) + Send + Sync>>,
}

/// A gateway, with the sandbox that it serves at present.
#[derive(Clone)]
struct Link {
    gateway: Arc<Gateway>,
    instance: Weak<Instance>,
    gone: CancellationToken,
}

/// Where a cell will find its proxy. It is chosen first, since the cell's plan names the port.
pub(crate) struct ProxyPlace {
    pub port: u16,
    on_host: Option<Arc<TcpListener>>,
}

impl ProxyPlace {
    pub fn choose(isolation: sandbox::Isolation) -> Result<Self, Error> {
        Ok(match isolation {
            sandbox::Isolation::Namespaces => Self { port: PROXY_PORT, on_host: None },
            sandbox::Isolation::LandlockOnly => {
                let listener = ports::listen_on_host(0)?;
                Self { port: listener.local_addr()?.port(), on_host: Some(listener.into()) }
            }
        })
    }
}

impl Gateway {
    pub fn new(
        plan: &Plan,
        ProxyPlace { on_host, .. }: ProxyPlace,
        approver: Arc<Approver>,
        notes: Notes,
    ) -> Result<Self, Error> {
        let published = plan.network.published_ports.iter().copied().map(ports::listen_on_host);
        let mut published: Vec<_> = published.collect::<Result<_, _>>()?;
        // They are free, and a cell on the host's network listens on them itself.
        published.retain(|_| on_host.is_none());
        let gateway = Self {
            plan: plan.network.clone(),
            published,
            on_host,
            cut: Mutex::default(),
            room: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            names: Mutex::default(),
            reached: Mutex::default(),
            approver,
            notes,
            witness: OnceLock::new(),
        };
        gateway.follow_mode(plan.first_mode);
        Ok(gateway)
    }

    pub fn tell_of_connections(&self, witness: Box<dyn Fn(String) + Send + Sync>) {
        self.witness.get_or_init(|| witness);
    }

    fn note_connection(&self, to: impl ToString) {
        self.witness.get().inspect(|tell| tell(to.to_string()));
    }
}

impl Service for Gateway {
    fn serve(
        self: Arc<Self>,
        instance: &Arc<Instance>,
        gone: CancellationToken,
    ) -> Pending<'_, Result<(), Error>> {
        let link = Link { gateway: self, instance: Arc::downgrade(instance), gone };
        Box::pin(async move {
            if let Some(listener) = &link.gateway.on_host {
                link.spawn(proxy::serve(link.clone(), Arc::clone(listener)));
                return Ok(());
            }
            let sandbox = &instance.sandbox;
            let (listener, resolver) = tokio::try_join!(
                listen_inside(sandbox, (Ipv4Addr::LOCALHOST, PROXY_PORT).into()),
                async { Ok(sandbox.bind_udp(RESOLVER.into()).await?) },
            )?;
            link.spawn(proxy::serve(link.clone(), listener.into()));
            link.spawn(names::serve(link.clone(), resolver));
            sandbox.set_router(direct::router(link.clone()));
            ports::forward(&link, sandbox).await
        })
    }

    fn follow_mode(&self, mode: Mode) {
        let mut cut = lock(&self.cut);
        if mode == Mode::Plan {
            cut.cancel();
        } else if cut.is_cancelled() {
            *cut = CancellationToken::new();
        }
    }
}

impl Link {
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.gone.clone().run_until_cancelled_owned(work));
    }

    /// hyper answers a malformed or oversized request itself, with no more than a status.
    fn note_oversized(&self, served: &hyper::Result<()>) {
        if served.as_ref().is_err_and(hyper::Error::is_parse_too_large) {
            self.gateway.notes.add(head::TOO_LARGE.into());
        }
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
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}
