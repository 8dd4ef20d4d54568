//! When a preparation is reused, and when a new one is made.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bb_driver::{Hop, Site};
use bb_https::{Budget, MemoryStore, Preparations};
use bb_manifest::ManifestError;

use super::*;

const DAY: Duration = Preparations::DEFAULT_LIFETIME;

#[test]
fn a_second_connection_prepares_nothing() {
    let lab = lab();
    for mode in MODES {
        assert!(prepares(&lab, mode));
        let mut second = greeting(&lab, mode);
        let withheld = withhold(&mut second, |_, frame| {
            matches!(frame, Frame::Preparation(_) | Frame::PreparationDigest(_))
        });
        assert_complete(second.run());
        assert!(withheld.take().is_empty());

        assert_error!(sent(&lab, mode, ATTACK).client, Error::Blocked(_));
    }
}

#[test]
fn concurrent_connections_share_one_preparation() {
    let mut lab = lab();
    for mode in [MODES, MODES].concat() {
        // The second time round, the client holds a preparation that the middlebox has lost.
        lab.middlebox = lab.middlebox.with_preparations(Preparations::default());
        let mut connections: Vec<_> = (0..5).map(|_| greeting(&lab, mode)).collect();
        let mut round =
            || connections.iter_mut().filter_map(|c| c.round().then_some(())).count() > 0;
        while round() || round() {}
        connections.iter().for_each(assert_complete);
        let prepared = connections.iter().filter(|c| c.client.details.as_ref().unwrap().prepared);
        assert_eq!(prepared.count(), 1);
    }
}

#[test]
fn a_client_gets_nothing_to_offer_before_the_server_has_stored_it() {
    let mut connection = lab().connect(Mode::Paired);
    connection.tamper(|hop, frame| match frame {
        Frame::Prepared(_) => {
            assert_eq!(hop, Hop::ToServer);
            vec![]
        }
        frame => vec![frame],
    });
    assert!(connection.run().relayed.is_none());
}

#[test]
fn a_restart_keeps_a_preparation_and_a_side_that_lost_it_prepares_again() {
    let mut lab = lab();
    let stores: [Arc<MemoryStore>; 3] = Default::default();
    let restart = |lab: &mut Lab, [client, middlebox, server]: [Arc<MemoryStore>; 3]| {
        let open = |store| Preparations::new(store, DAY);
        lab.reset_endpoints();
        lab.client = lab.client.clone().with_preparations(open(client));
        lab.server = lab.server.clone().with_preparations(open(server));
        lab.middlebox = lab.new_middlebox(&lab.bundle).with_preparations(open(middlebox));
    };
    for lost in 0..3 {
        restart(&mut lab, stores.clone());
        prepares(&lab, Mode::Paired);
        restart(&mut lab, stores.clone());
        assert!(!prepares(&lab, Mode::Paired));

        let mut remaining = stores.clone();
        remaining[lost] = Arc::default();
        restart(&mut lab, remaining);
        assert!(prepares(&lab, Mode::Paired) && !prepares(&lab, Mode::Paired), "{lost}");
    }
}

#[test]
fn a_preparation_serves_for_a_day() {
    for mode in MODES {
        let mut lab = lab();
        prepares(&lab, mode);
        lab.now.0 += DAY.as_secs() - 1;
        assert!(!prepares(&lab, mode));
        lab.now.0 += 1;
        assert!(prepares(&lab, mode));
    }
}

/// A run's first message depends on its seed alone.
#[test]
fn a_seed_never_serves_two_runs() {
    let requests = Rc::new(RefCell::new(HashSet::new()));
    let mut lab = lab();
    for mode in MODES {
        for is_cut_short in [true, true, false, false] {
            lab.middlebox = lab.middlebox.with_preparations(Preparations::default());
            let (mut connection, requests, mut is_first) =
                (lab.connect(mode), requests.clone(), true);
            connection.alter(Hop::FromClient, move |frame| {
                if let Frame::Preparation(message) = frame {
                    if std::mem::take(&mut is_first) {
                        assert!(requests.borrow_mut().insert(message.clone()));
                    } else if is_cut_short {
                        message.clear();
                    }
                }
            });
            assert_eq!(connection.run().client.error().is_some(), is_cut_short);
        }
    }
    assert_eq!(requests.borrow().len(), 8);
}

#[test]
fn a_paired_seed_is_not_offered_to_a_server_with_another_certificate() {
    let mut lab = lab();
    let preparations = Preparations::default();
    for _ in 0..2 {
        lab.site = Site::default();
        lab.reset_endpoints();
        lab.client = lab.client.with_preparations(preparations.clone());
        let mut connection = greeting(&lab, Mode::Paired);
        connection.alter(Hop::FromClient, |frame| assert!(!matches!(frame, Frame::Offer(Some(_)))));
        assert_complete(connection.run());
    }
}

#[test]
fn a_new_bundle_is_prepared_anew_and_the_old_one_ends_with_the_grace_period() {
    let mut lab = lab();
    prepares(&lab, Mode::Solo);
    let newer = lab.new_middlebox(&lab.sign("", lab.now, |settings| {
        settings.version += 1;
        settings.grace = Duration::from_secs(60);
    }));
    let older = std::mem::replace(&mut lab.middlebox, newer);
    assert!(prepares(&lab, Mode::Solo));

    lab.middlebox = older;
    assert!(!prepares(&lab, Mode::Solo));
    lab.now.0 += 60;
    let mut connection = lab.connect(Mode::Solo);
    assert_error!(connection.run().client, Error::Manifest(ManifestError::Replaced { .. }));
}

#[test]
fn the_middlebox_and_the_server_each_budget_preparations() {
    let mut budget = Budget::default();
    budget.hourly_per_peer = 1;
    for server_budgets in [true, false] {
        let mut lab = lab();
        match server_budgets {
            true => lab.server = lab.server.with_budget(budget),
            false => lab.middlebox = lab.middlebox.with_budget(budget),
        }
        assert!(prepares(&lab, Mode::Paired) && !prepares(&lab, Mode::Paired));
        lab.client = lab.client.with_preparations(Preparations::default());
        assert_error!(lab.connect(Mode::Paired).run().client, Error::Ended(Reason::Busy));
    }
}
