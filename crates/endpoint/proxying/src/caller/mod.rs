//! Identifies the user whose program has connected. The proxy's page is a browsing history, and its
//! connections are made in its owner's name, so other users of the machine get neither by default.

mod identity;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "processes.rs")]
mod platform;

use std::io;

pub use identity::{Caller, Ends};
pub use platform::program_of;

impl Caller {
    /// Asks the system who owns the connection. Fails if it does not tell, or the program has closed it.
    pub async fn of(ends: Ends) -> io::Result<Self> {
        match platform::caller_of(ends).await? {
            Some(caller) => Ok(caller),
            // No system shows every socket, so "not found" alone proves nothing.
            None if is_local(ends) => platform::hidden_caller(),
            None => Ok(Self::Remote),
        }
    }
}

/// Whether the addresses show that the program is on this machine.
fn is_local(ends: Ends) -> bool {
    let [program, proxy] = [ends.program, ends.proxy].map(|end| end.ip().to_canonical());
    proxy.is_loopback() || program.is_loopback() || program == proxy
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[tokio::test]
    async fn no_caller_of_a_loopback_address_is_taken_for_another_machine_or_the_owner() {
        let caller = |proxy: &str| {
            Caller::of(Ends {
                program: "192.0.2.7:1".parse().unwrap(),
                proxy: proxy.parse().unwrap(),
            })
        };
        assert!(matches!(caller("127.0.0.1:2").await, Err(_) | Ok(Caller::User(None))));
        assert_eq!(caller("192.0.2.1:2").await.unwrap(), Caller::Remote);
    }

    #[tokio::test]
    async fn this_process_is_the_owners() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = listener.local_addr().unwrap();
        let program = TcpStream::connect(proxy).unwrap();
        let ends = Ends { program: program.local_addr().unwrap(), proxy };
        assert_eq!(Caller::of(ends).await.unwrap(), Caller::Owner);
    }
}
