//! Enrolled devices, and the clients that are none.

use std::num::NonZeroUsize;
use std::time::Duration;

use bb_compiler::{Inputs, RuleSet};
use bb_devices::{Invitee, Registry, id_of};
use bb_engine::Enforcement;
use bb_gateway::Policy;
use bb_https::wire::Frame;
use bb_https::{Client, Device, Error, Mode, Reason};
use bb_manifest::{Invitation, SecretKey, Timestamp};

use super::*;

/// A gateway that has a registry.
pub struct Office {
    pub rig: Rig,
    registry: Arc<Registry>,
}

impl Office {
    pub async fn new(lab: Lab) -> Self {
        let rig = Rig::start(lab, web).await;
        let registry = Registry::open(rig.folder.path(), None).unwrap().into();
        let office = Self { rig, registry };
        office.set("", |_| ());
        office
    }

    pub fn set(&self, classifier: &str, change: impl FnOnce(&mut Policy)) {
        let mut policy = Policy::default();
        change(&mut policy);
        let deployment = self.rig.deployment(&format!("{classifier}\nblind")).with_policy(policy);
        let deployment = deployment.with_devices(self.registry.clone(), Arc::default());
        self.rig.network.gateway.replace(deployment);
    }

    fn invite(&self, user: &str, group: &str) -> Invitation {
        let (invitation, expires) =
            (Invitation::generate(), Timestamp::now() + Duration::from_secs(600));
        let person = Invitee::new(user, group).unwrap();
        self.registry.invite(&[(person, invitation.clone())], expires).unwrap();
        invitation
    }

    fn laptop(&self, invitation: &Invitation) -> Client {
        let device = Device::new(SecretKey::generate(), invitation.clone(), "laptop");
        self.rig.lab.client.clone().with_device(device)
    }

    pub fn member(&self, user: &str, group: &str) -> Client {
        self.laptop(&self.invite(user, group))
    }

    async fn connect(&self, client: &Client) -> Result<bb_https::Stream, Error> {
        client.connect(&self.rig.network.middlebox, "localhost", self.rig.network.port).await
    }

    pub async fn get(&self, client: &Client, host: &str, path: &str) -> Result<String, Error> {
        let request = format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n");
        let reply = round_trip(self.connect(client).await?, &request).await;
        reply.map_err(|error| Error::find(&error).unwrap().clone())
    }

    async fn refusal(&self, client: &Client) -> Option<Reason> {
        self.connect(client).await.err().map(|error| error.reason())
    }
}

#[tokio::test]
async fn an_invitation_enrols_one_device_whose_events_then_name_it() {
    let office = Office::new(Lab::default()).await;
    let invitation = office.invite("ada", "staff");
    let (own, copy) = (office.laptop(&invitation), office.laptop(&invitation));
    for _ in 0..2 {
        assert_eq!(own.enrol(&office.rig.network.middlebox).await.unwrap().user, "ada");
    }
    assert_eq!(office.refusal(&copy).await, Some(Reason::InvitationUsed));
    let guess = office.laptop(&Invitation::generate());
    assert_eq!(office.refusal(&guess).await, Some(Reason::UnknownInvitation));
    assert!(!office.rig.lab.events.take_text().contains("ada\""));

    assert!(matches!(office.get(&own, "a", "/forbidden-word").await, Err(Error::Blocked(_))));
    let device = format!(r#""blindbox_device":["{}"]"#, id_of(&invitation));
    office.rig.assert_logged(&[
        r#""blindbox_user":["ada"]"#,
        r#""blindbox_group":["staff"]"#,
        &device,
    ]);
}

#[tokio::test]
async fn an_address_that_is_not_allowed_serves_only_devices() {
    let office = Office::new(Lab::default()).await;
    let member = office.member("ada", "staff");
    let changes: [fn(&mut Policy); 2] =
        [|policy| policy.clients.clear(), |policy| policy.requires_enrolment = true];
    assert_eq!(office.refusal(&office.rig.lab.client).await, None);
    for change in changes {
        office.set("pass via=proxy", change);
        assert_eq!(office.refusal(&member).await, None);
        assert_eq!(office.refusal(&office.rig.lab.client).await, Some(Reason::NotEnrolled));
        let site = serve_tcp(|socket| web(Box::new(socket))).await;
        let socket = TcpStream::connect(&office.rig.network.middlebox).await.unwrap();
        let request = format!("GET http://{site}/ HTTP/1.1\r\nHost: {site}\r\n\r\n");
        let reply = round_trip(socket, &request).await.unwrap_or_default();
        assert!(!reply.contains("200 OK"), "{reply}");
    }
}

#[tokio::test]
async fn a_revocation_ends_the_devices_connections_and_no_others() {
    let office = Office::new(Lab::default()).await;
    let invitation = office.invite("ada", "staff");
    let (lost, other) = (office.laptop(&invitation), office.member("ada", "staff"));
    let (mut open, kept) =
        (office.connect(&lost).await.unwrap(), office.connect(&other).await.unwrap());
    office.registry.revoke(&[id_of(&invitation)], Timestamp::now()).unwrap();
    let error = open.read_u8().await.unwrap_err();
    assert_eq!(Error::find(&error).map(Error::reason), Some(Reason::Revoked));
    assert_eq!(office.refusal(&lost).await, Some(Reason::Revoked));
    assert_reply(round_trip(kept, "GET / HTTP/1.1\r\n\r\n").await, 200, "");
}

#[tokio::test]
async fn devices_at_one_address_each_have_a_limit() {
    let office = Office::new(Lab::default()).await;
    office.set("", |policy| policy.max_connections_per_client = NonZeroUsize::new(4).unwrap());
    let mut open = Vec::new();
    for member in ["ada", "bo", "cy"].map(|user| office.member(user, "staff")) {
        let before = open.len();
        while let Ok(stream) = office.connect(&member).await {
            open.push(stream);
            assert!(open.len() <= before + 4);
        }
        assert!(open.len() >= before + 3, "{} after {before}", open.len());
    }
}

#[tokio::test]
async fn a_device_is_at_home_at_any_address() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("lab.rules");
    let rule = r#"drop http $HOME_NET any -> any any (http.uri; content:"forbidden-word"; sid:1;)"#;
    std::fs::write(&path, rule).unwrap();
    let inputs =
        Inputs { variables: vec![("HOME_NET".into(), "10.0.0.0/8".into())], ..Inputs::default() };
    for inputs in [
        Inputs { rules: vec![path.clone()], ..inputs.clone() },
        Inputs { public_rules: vec![path], ..inputs },
    ] {
        let set = RuleSet::load(&inputs).unwrap();
        let office =
            Office::new(Lab::probable_cause(&set, Enforcement::Exact, Default::default())).await;
        assert!(office.get(&office.rig.lab.client, "a", "/forbidden-word").await.is_ok());
        let outcome = office.get(&office.member("ada", "staff"), "a", "/forbidden-word").await;
        assert!(matches!(outcome, Err(Error::Blocked(_))), "{outcome:?}");
    }
}

#[test]
fn a_proof_holds_only_on_its_own_link() {
    let mut lab = Lab::default();
    lab.client =
        lab.client.with_device(Device::new(SecretKey::generate(), Invitation::generate(), ""));
    let mut first = lab.connect(Mode::Solo);
    let sent = bb_harness::record(&mut first, |_, frame| {
        matches!(frame, Frame::Introduction(_)).then(|| frame.clone())
    });
    _ = first.run();
    let mut second = lab.connect(Mode::Solo);
    second.tamper(move |_, frame| match frame {
        Frame::Introduction(_) => sent.take(),
        _ => vec![frame],
    });
    let outcome = &second.run().relayed;
    assert!(
        matches!(outcome, Some(Err(Error::Protocol(why))) if why.contains("device")),
        "{outcome:?}"
    );
}
