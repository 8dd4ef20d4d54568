//! The direct channels of agents that cannot signal in band.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use bb_decrypt::Subject;
use bb_inspector::Policy;
use bb_key_sharing::Message;
use bb_net::{ConnectionLimiter, channel};
use bb_packets::limits;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{self, Sender};

use super::Forwarder;

/// Messages that wait for a slow agent. More are lost, and sent again.
const BACKLOG: usize = 64;

/// The agents that are asked for each session. Behind NAT, an address would not identify them.
#[derive(Default)]
pub struct Claims(HashMap<Subject, Vec<Sender<Vec<u8>>>>);

impl Claims {
    pub fn tell(&self, subject: Subject, message: &[u8]) {
        for agent in self.0.get(&subject).into_iter().flatten() {
            _ = agent.try_send(message.into());
        }
    }

    fn add(&mut self, subject: Subject, agent: &Sender<Vec<u8>>) -> bool {
        let agents = self.0.entry(subject).or_default();
        let is_new = agents.len() < limits::MAX_CLAIMANTS
            && !agents.iter().any(|other| other.same_channel(agent));
        agents.extend(is_new.then(|| agent.clone()));
        is_new
    }

    fn remove(&mut self, subject: Subject, agent: &Sender<Vec<u8>>) {
        let mut agents = self.0.remove(&subject).unwrap_or_default();
        agents.retain(|other| !other.same_channel(agent));
        self.0.extend((!agents.is_empty()).then_some((subject, agents)));
    }
}

impl Forwarder {
    /// Serves agents' channels.
    pub async fn serve_agents(self, listener: TcpListener) {
        let Policy { max_connections, max_connections_per_client, .. } =
            self.0.live.latest().policy;
        let limiter = ConnectionLimiter::new(max_connections, max_connections_per_client);
        limiter.run(listener, |socket, peer| self.clone().serve_agent(socket, peer)).await;
    }

    async fn serve_agent(self, socket: TcpStream, peer: SocketAddr) {
        if !self.0.live.admits(&self.0.live.latest(), peer) {
            return;
        }
        let Some(grantee) = self.0.live.latest().grantee.clone() else { return };
        let sender = peer.ip().to_canonical();
        let Ok(channel) = channel::accept(socket, grantee.key(), Message::ALPN).await else {
            return;
        };
        let ((agent, outgoing), mut claimed) = (mpsc::channel(BACKLOG), VecDeque::new());
        _ = agent.try_send(Message::Greeting(grantee.certificate().clone().into()).encode());
        let handle = |bytes: &[u8]| {
            match Message::decode(bytes).ok_or(io::ErrorKind::InvalidData)? {
                Message::Claim(subject) => self.claim(subject, &agent, &mut claimed),
                answer if answer.answers().is_some_and(|subject| claimed.contains(&subject)) => {
                    self.with_each(|path| path.handle_message(&answer, sender, Instant::now()));
                }
                _ => {}
            }
            Ok(())
        };
        channel::exchange(channel, outgoing, limits::MAX_ANSWER_LEN, handle).await;
        claimed.into_iter().for_each(|subject| self.0.claims.lock().remove(subject, &agent));
    }

    fn claim(&self, subject: Subject, agent: &Sender<Vec<u8>>, claimed: &mut VecDeque<Subject>) {
        if !self.0.claims.lock().add(subject, agent) {
            return;
        }
        claimed.push_front(subject);
        let forgotten = claimed.drain(limits::MAX_CLAIMS.min(claimed.len())..);
        forgotten.for_each(|oldest| self.0.claims.lock().remove(oldest, agent));
        self.with_each(|path| {
            path.asks(subject).into_iter().for_each(|ask| _ = agent.try_send(ask))
        });
    }
}
